"""The routes of runs and task instances."""
