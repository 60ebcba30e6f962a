"""Serves `airflow.*` imports with the SDK's objects."""

from slipstream.compat.import_hook import install

__all__ = ["install"]
