"""The scheduler service, which does the I/O around the pure rules in `core`."""
