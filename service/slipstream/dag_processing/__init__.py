"""Watches the DAG folder, has its files parsed, and stores what they define."""
