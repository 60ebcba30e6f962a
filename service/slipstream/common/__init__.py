"""Small rules and helpers that every process needs."""
