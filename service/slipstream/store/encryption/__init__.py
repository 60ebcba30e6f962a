"""Encrypting what is stored."""
