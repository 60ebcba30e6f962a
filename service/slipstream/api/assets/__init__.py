"""The routes of assets and their events."""
