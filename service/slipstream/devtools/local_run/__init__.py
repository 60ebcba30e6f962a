"""Local runs: one run of a DAG on the real scheduler, with a temporary home and database."""
