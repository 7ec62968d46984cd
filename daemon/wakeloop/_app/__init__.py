"""An app: agents and the routes to them, and how one is loaded from a file."""
