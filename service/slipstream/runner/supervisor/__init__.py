"""One small process per home, which outlives the server and runs no users' code."""
