"""DAGs, tasks and their dependencies, as a DAG file declares them."""
