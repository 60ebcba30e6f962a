"""Callbacks, email, notifiers and deadlines."""
