"""Probes, metrics, events and the audit log."""
