"""Serves `airflow.*` imports with the SDK's objects."""

from slipstream.compat.hook import install

__all__ = ["install"]
