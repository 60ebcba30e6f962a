"""Users, logins and tokens, and the check of every request."""
