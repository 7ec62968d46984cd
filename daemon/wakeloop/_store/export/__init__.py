"""The file that `wakeloop export` writes and `wakeloop import` reads."""
