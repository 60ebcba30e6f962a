"""Email, notifiers and deadlines."""
