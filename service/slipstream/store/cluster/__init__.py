"""The PostgreSQL clusters that Slipstream runs itself."""
