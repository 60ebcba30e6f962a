"""The scheduler's reads and fenced writes of runs, task instances and attempts."""
