"""Finding a file's DAGs, and describing them for the server."""
