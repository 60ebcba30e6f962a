"""The messages that Slipstream's processes send to each other."""
