"""The daemon's process and its HTTP face: webhooks, the API and the feed."""
