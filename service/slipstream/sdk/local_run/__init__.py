"""The SDK's side of `dag.test()` and of other runs with no server."""
