"""Starting a server or a worker, and wiring its parts together."""
