"""What the reply tools of the code hosts and Slack share."""
