"""Turns the ends of runs into the deliveries of webhooks, and sends them. Only the leader does this."""
