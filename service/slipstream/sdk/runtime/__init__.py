"""What a running task works with: its context, XComs, waits, log and channel to the server."""
