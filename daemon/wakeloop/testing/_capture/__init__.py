"""What `wakeloop capture` does: read a log, settle what its test expects, and write the test."""
