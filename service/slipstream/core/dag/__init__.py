"""A DAG as the server knows it: its spec, its graph, its dialect and its versions."""
