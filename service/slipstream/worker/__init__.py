"""What runs on a host other than the server's: it takes attempts, and has its own supervisor run them."""
