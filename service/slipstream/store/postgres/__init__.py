"""Connecting to Postgres, migrating it, and following its event log."""
