"""Queries for the API and the commands. None of them writes."""
