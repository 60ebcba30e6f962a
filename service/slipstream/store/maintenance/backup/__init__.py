"""Backup and restore. `archive` handles the file's format, and `tables` and `logs` handle its contents."""
