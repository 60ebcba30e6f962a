"""Keeps text in a run's conf from becoming code in a shell command or in SQL."""
