"""What the reply tools of GitHub, GitLab and Slack share."""
