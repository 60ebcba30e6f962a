"""The async shell around the rules in `core`."""
