"""What an event or a commit led to. `walk` follows it through a log, and `search` between logs."""
