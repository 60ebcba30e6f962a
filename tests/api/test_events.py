"""The events websocket."""

import contextlib
import signal
import socket
import sys

import aiohttp
import pytest

from slipstream.api.monitoring.events import RECENT
from tests.support import server as support
from tests.support.server import Server, until
from tests.support.streams import Socket
from tests.support.visitors import Visitor, add_user

RELEASED_FIELDS = ["id", "at", "type", "dag_id", "run_id", "task_id", "map_index", "try_number", "state"]
CLIENTS_AT_MOST = 5
IMPATIENT = f"""#!{sys.executable}
from slipstream.api.framework import sockets
from slipstream.cli.main import main
sockets.SEND_SECONDS, sockets.CLIENTS_AT_MOST = 3, {CLIENTS_AT_MOST}
main()
"""


@pytest.fixture(scope="module")
def api(tmp_path_factory, new_database):
    """A server whose limits on sockets are soon reached."""
    folder = tmp_path_factory.mktemp("events")
    (program := folder / "impatient").write_text(IMPATIENT)
    program.chmod(0o700)
    with Server(folder, new_database()) as made:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(support, "SLIPSTREAM", str(program))
            made.start()
        made.define("pair", 'with DAG("pair"):\n    EmptyOperator(task_id="a") >> EmptyOperator(task_id="b")')
        yield made


def newest(server):
    return server.sql("SELECT last_id FROM event_counter")[0][0]


def flood(server, count, size=1):
    """Log alerts in one commit, and return their ids."""
    (row,) = server.sql(
        """
        SELECT last_id, log_changes(ARRAY(
            SELECT ('alert', 'scheduler', 'flood', 'sla', NULL, repeat('r', $2), NULL, NULL, NULL, NULL)::change
            FROM generate_series(1, $1)
        )) FROM event_counter
        """,
        *(count, size),
    )
    return list(range(row["last_id"] + 1, row["last_id"] + count + 1))


def ids_up_to(client, last):
    return [event["id"] for event in client.read_until(lambda event: event["id"] >= last)]


def run_ended(event):
    return (event["type"], event["state"]) == ("run", "success")


def refusal(server, path, token=None):
    with pytest.raises(aiohttp.WSServerHandshakeError) as refused, Socket(server, path, token):
        pass
    return refused.value.status


def metric(server, name):
    lines = server.request("GET", "/metrics").body.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"slipstream_{name} "))


def test_filters_narrow_the_stream_and_other_types_come_only_when_asked_for(api):
    with (
        Socket(api, "/events") as plain,
        Socket(api, "/events?task_id=b") as one_task,
        Socket(api, "/events?type=run&type=pool&state=created&state=success") as chosen,
    ):
        api.call("POST", "/pools", {"name": "작은", "slots": 1}, 201)
        api.trigger("pair", "filtered")
        everything = plain.read_until(run_ended)
        assert [event["type"] for event in everything] == ["run", "run", "task", "task", "run"]
        assert all(list(event) == RELEASED_FIELDS for event in everything[:-1])
        assert list(everything[-1]) == [*RELEASED_FIELDS, "ending"]
        assert one_task.read() == everything[3]
        pool, run = chosen.read_until(run_ended)
    assert (pool["type"], pool["subject"], pool["dag_id"], run) == ("pool", "작은", None, everything[-1])
    assert refusal(api, "/events?type=attempt") == 422


def test_a_role_hears_only_of_what_it_may_read(api):
    viewer, operator = (
        Visitor(api.port).try_password(add_user(api, role)).body["access_token"]
        for role in ("viewer", "operator")
    )
    assert refusal(api, "/events?type=run&type=variable", viewer) == 403
    assert {refusal(api, f"/events?type={kind}", operator) for kind in ("connection", "user", "token")} == {
        403
    }
    with Socket(api, "/events?type=variable", operator) as client:
        api.call("POST", "/variables", {"key": "colour", "value": "crimson"}, 201)
        event = client.read()
    assert event["subject"] == "colour" and "crimson" not in str(event)


def test_a_file_that_breaks_and_is_mended_is_told_once_each_way(api):
    with Socket(api, "/events?type=import_error") as client:
        api.write("broken.py", "import airflow_dag_that_is_missing")
        first = client.read()
        api.write("broken.py", "import slipstream  # no dag")
        second = client.read()
    assert [(event["subject"], event["state"]) for event in (first, second)] == [
        ("broken.py", "found"),
        ("broken.py", "mended"),
    ]


def test_keepalives_tell_the_position_also_past_what_the_filters_leave_out(api):
    with Socket(api, "/events?dag_id=quiet&keepalive=1") as client:
        assert client.read() == {"type": "keepalive", "id": newest(api)}
        last = flood(api, 3)[-1]
        assert client.read_until(lambda message: message["id"] >= last)[-1] == {
            "type": "keepalive",
            "id": last,
        }


def test_resuming_from_far_back_while_more_comes_has_no_gap_or_repeat(api):
    sent = flood(api, 2 * RECENT + 17)
    for skipped in (1, RECENT + 100, len(sent)):
        with Socket(api, f"/events?after={sent[skipped - 1]}") as client:
            sent += flood(api, 3, size=70_000)
            assert ids_up_to(client, sent[-1]) == sent[skipped:]


def test_an_id_whose_successors_are_gone_is_refused(api):
    sent = flood(api, 2 * RECENT)
    with Socket(api, f"/events?after={sent[-2]}") as client:
        assert client.read()["id"] == sent[-1]
    api.sql("DELETE FROM event WHERE id <= $1 OR id = $2", sent[9], sent[20])
    assert refusal(api, f"/events?after={sent[8]}") == 410
    assert "no longer kept" in api.call("GET", "/events?after=0", status=410)["detail"]
    with Socket(api, f"/events?after={sent[9]}") as client:
        assert client.read_all() == [4410]
    with Socket(api, f"/events?after={sent[20]}") as client:
        assert client.read()["id"] == sent[21]


def test_a_client_that_does_not_read_is_dropped_and_nobody_else_notices(api):
    with socket.socket() as deaf, Socket(api, "/events") as healthy:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.connect(("127.0.0.1", api.port))
        deaf.sendall(
            f"GET /api/v2/events HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {api.token}\r\n"
            "Upgrade: websocket\r\nConnection: upgrade\r\nSec-WebSocket-Version: 13\r\n"
            f"Sec-WebSocket-Key: {'A' * 22}==\r\n\r\n".encode()
        )
        assert deaf.recv(12) == b"HTTP/1.1 101"
        sent = flood(api, 2000, size=8000)  # more than the kernel holds for a socket
        assert ids_up_to(healthy, sent[-1]) == sent
        api.trigger("pair", "meanwhile")
        assert len(healthy.read_until(run_ended)) == 5
        until(lambda: metric(api, "dropped_clients_total") == 1, "the drop")
        assert metric(api, "stream_clients") == 1
        received = 0
        deaf.settimeout(60)
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        with contextlib.suppress(ConnectionResetError):
            while piece := deaf.recv(1 << 20):
                received += len(piece)
        assert received < 2000 * 8000
        assert flood(api, 1) == [healthy.read()["id"]]


def test_a_client_beyond_the_limit_is_refused_until_another_leaves(api):
    until(lambda: metric(api, "stream_clients") == 0)
    with contextlib.ExitStack() as clients:
        for _ in range(CLIENTS_AT_MOST):
            clients.enter_context(Socket(api, "/events"))
        assert refusal(api, "/events") == 503
    until(lambda: metric(api, "stream_clients") == 0)
    with Socket(api, "/events?keepalive=1") as client:
        assert client.read()["type"] == "keepalive"


def test_a_server_that_stops_says_so(server):
    with Socket(server.start(), "/events") as client:
        server.process.send_signal(signal.SIGTERM)
        assert client.read_all() == [1001]
    assert server.stop() == 0
