"""Executing a DAG file to learn its DAGs, and whether its result can be cached."""
