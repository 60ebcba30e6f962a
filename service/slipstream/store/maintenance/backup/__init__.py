"""Backups: `archive` is the file, and `tables` and `logs` are what goes into it and comes back."""
