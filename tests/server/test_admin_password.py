"""What SLIPSTREAM_ADMIN_PASSWORD does to the logins and tokens that exist."""

import signal

from tests.support.server import PASSWORD
from tests.support.visitors import Visitor, add_user, bearer


def test_the_old_password_and_tokens_work_until_another_password_is_set(server):
    server.start(SLIPSTREAM_ADMIN_PASSWORD="short")
    assert "the admin password is short" in server.output.read_text()
    tokens = [Visitor(server.port).try_password("admin", "short").body["access_token"], server.token]

    def roles():
        return [Visitor(server.port, bearer(token)).role() for token in tokens]

    server.stop(signal.SIGKILL)
    server.start(SLIPSTREAM_ADMIN_PASSWORD="short")
    assert server.token == tokens[1] and roles() == ["admin", "admin"]
    add_user(server, "admin")
    server.call("PATCH", "/users/admin", {"role": "viewer"})
    assert roles() == ["viewer", "admin"]

    server.stop(signal.SIGKILL)
    server.start()
    assert roles() == [None, None] and server.get("/me")["role"] == "admin"
    assert Visitor(server.port).log_in("admin", PASSWORD).role() == "admin"
