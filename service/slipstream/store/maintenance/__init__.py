"""Backups, retention and deletion."""
