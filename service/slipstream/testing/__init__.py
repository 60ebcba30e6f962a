"""For processes that Slipstream did not start: users' test suites, and `slipstream python`."""
