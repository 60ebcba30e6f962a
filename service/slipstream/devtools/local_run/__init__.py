"""Trials: one run of a DAG on the real engine, with a home and a database that are thrown away."""
