"""A folder for each instance, with confined commands, that is as durable as the transcript."""
