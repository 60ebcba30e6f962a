"""Keeps the text that a run was triggered with from becoming code in a command or in SQL."""
