"""Routing, requests and responses: the code that all routes share."""
