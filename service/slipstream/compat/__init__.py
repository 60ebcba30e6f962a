"""Answers `airflow.*` imports with the SDK's objects."""
