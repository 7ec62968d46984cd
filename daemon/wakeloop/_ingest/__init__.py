"""How events get in: the source protocols, routes, and the tasks that run pull sources."""
