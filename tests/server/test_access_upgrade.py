"""What a database from before roles holds, and what SLIPSTREAM_ADMIN_PASSWORD does to it."""

import asyncio
import hashlib
import json
import signal

from tests.support.released import released_database
from tests.support.server import PASSWORD
from tests.support.visitors import Visitor, add_user, bearer


async def store_as_released(url):
    connection = await released_database(url)
    key = hashlib.scrypt(b"short", salt=b"\x01", n=16384, r=8, p=1).hex()
    await connection.execute("INSERT INTO account VALUES ('admin', $1)", f"scrypt$16384$8$1$01${key}")
    await connection.execute(
        """
        INSERT INTO token VALUES
            (sha256('of a login'), 'admin', now() + interval '1 day'),
            (sha256('of the home'), 'admin', now() + interval '36500 days')
        """
    )
    await connection.close()


def test_the_old_password_and_tokens_work_until_another_password_is_set(server):
    asyncio.run(store_as_released(server.database_url))
    server.home.mkdir()
    (server.home / "access.json").write_text(
        json.dumps({"url": "http://127.0.0.1:1", "token": "of the home"})
    )

    def roles():
        return [Visitor(server.port, bearer(token)).role() for token in ("of a login", "of the home")]

    server.start(SLIPSTREAM_ADMIN_PASSWORD="short")
    assert "the admin password is short" in server.output.read_text()
    assert server.token == "of the home" and roles() == ["admin", "admin"]
    assert Visitor(server.port).log_in("admin", "short").role() == "admin"
    add_user(server, "admin")
    server.call("PATCH", "/users/admin", {"role": "viewer"})
    assert roles() == ["viewer", "admin"]

    server.stop(signal.SIGKILL)
    server.start()
    assert roles() == [None, None] and server.get("/me")["role"] == "admin"
    assert Visitor(server.port).log_in("admin", PASSWORD).role() == "admin"
