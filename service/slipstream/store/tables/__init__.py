"""Queries for the tables that are not part of the state machine, with a module for each subject."""
