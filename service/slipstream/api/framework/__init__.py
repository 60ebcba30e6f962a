"""Routing, requests and responses, whatever the resource."""
