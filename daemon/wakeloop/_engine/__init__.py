"""The one loop.

The `scheduler` leases instances that are due and gives each a `worker`. A worker takes the next
input from its `queue`, runs the hooks on it, commits, and starts the `jobs` that the commit began:
a `model_call`, each `tool_call`, and sends from the `outbox`. Their results are inputs too.
"""
