"""The server's side of the executors that run tasks on other hosts."""
