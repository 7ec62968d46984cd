"""What a user defines, compiled once, and the chain that runs its hooks."""
