"""What Slipstream's processes say to each other."""
