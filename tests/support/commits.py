"""Pauses transactions inside their commit, so that a server can be killed just before or just after one."""

import contextlib

from tests.support.server import until

_GATE = 77
# Every change of state goes through the event counter. A deferred trigger runs inside the commit.
_INSTALL = f"""
DO $do$ BEGIN
    CREATE FUNCTION wait_at_gate() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM pg_advisory_xact_lock_shared({_GATE}); RETURN NULL; END';
    CREATE CONSTRAINT TRIGGER wait_at_gate AFTER UPDATE ON event_counter INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION wait_at_gate();
END $do$
"""
_HELD = f"""
SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objid = {_GATE} AND NOT granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def install_gate(server):
    server.sql(_INSTALL)


@contextlib.contextmanager
def commits_held(server):
    """Yields a function that gives the backend whose commit is paused, if any.

    On exit the commit proceeds.
    """
    with server.holding(f"SELECT pg_advisory_xact_lock({_GATE})"):
        yield lambda: next((row["pid"] for row in server.sql(_HELD)), None)


def wait_until_gone(server, backend):
    until(lambda: not server.sql("SELECT FROM pg_stat_activity WHERE pid = $1", backend))


def abort(server, backend):
    server.sql("SELECT pg_terminate_backend($1)", backend)
    wait_until_gone(server, backend)
