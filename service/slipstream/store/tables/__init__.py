"""The other tables, a module for each subject."""
