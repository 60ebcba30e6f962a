"""Webhooks: their routes, and the payload that they send."""
