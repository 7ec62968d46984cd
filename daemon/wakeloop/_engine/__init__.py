"""The one loop.

The `engine` leases instances that are due and gives each a `worker`. A worker takes one input from
its `backlog`, runs the hook `chain` on it, commits, and starts the `work` that the commit began:
`model_calls`, `tool_calls` and `sends`. Their results are stored as inputs, and the loop goes on.
"""
