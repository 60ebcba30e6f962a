"""The routes of task logs."""
