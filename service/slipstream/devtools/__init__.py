"""Checking and running DAGs with no server."""
