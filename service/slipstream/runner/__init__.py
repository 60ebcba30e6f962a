"""The supervisor, and the processes that run users' code."""
