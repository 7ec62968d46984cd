"""What users wrote for the release, and stored with it, must keep working."""
