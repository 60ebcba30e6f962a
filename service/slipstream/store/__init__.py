"""Postgres: the named SQL, migrations, the event feed and the private cluster."""
