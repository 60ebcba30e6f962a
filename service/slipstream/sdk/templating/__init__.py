"""Rendering template fields with Jinja."""
