"""Webhooks across kills, restarts, retention, backups and a lost key."""

import random
import signal
import ssl
from collections import defaultdict

import pytest
import trustme

from tests.cli.kit import succeeds
from tests.support.backups import readable_in
from tests.support.receiver import HANG, HANG_UP, Answer, Receiver
from tests.support.server import Server, run_path, until
from tests.webhooks.kit import ORDER, attempted, create, deliveries, path_of, settled, statuses

pytestmark = pytest.mark.slow
CONFS = {"succeeded": {}, "failed": {"error": "card declined"}, "cancelled": {"gate": "never"}}
IS_BLOCKED = "SELECT FROM pg_locks WHERE NOT granted"


def test_every_ended_run_arrives_signed_across_kills_and_a_receiver_that_fails_and_hangs(server, receiver):
    chance, tried, causes = random.Random(1), set(), {}

    def unreliable(request):
        """No delivery succeeds at its first attempt."""
        is_first = request.id not in tried
        tried.add(request.id)
        return chance.choice([Answer(500), Answer(503), HANG_UP, HANG]) if is_first else Answer()

    def end_runs(count):
        for cause, conf in list(CONFS.items()) * count:
            causes[run_id := f"r{len(causes)}"] = cause
            server.trigger("order", run_id, conf=conf)
            if cause == "cancelled":
                server.call("POST", run_path("order", run_id) + "/cancel")

    def kill():
        server.stop(signal.SIGKILL)
        server.start()

    receiver.answer = unreliable
    server.start().define("order", ORDER)
    webhook = create(server, receiver.url)

    # The first kill comes while runs have ended of which no delivery has been stored.
    with server.holding("SELECT FROM webhook FOR UPDATE"):
        end_runs(3)
        server.finish_runs("order", len(causes))
        until(lambda: server.sql(IS_BLOCKED))
        server.stop(signal.SIGKILL)
        server.sql("SELECT pg_terminate_backend(pid) FROM pg_locks WHERE NOT granted")
        assert not server.sql("SELECT FROM webhook_delivery")
    server.start()
    # The next ones come while runs are under way, and requests are failing and hanging.
    for _ in range(2):
        end_runs(3)
        receiver.wait_for(len(receiver.requests) + 1)
        kill()
    # After the last, only the time limit ends the request that hangs.
    receiver.answer = lambda request: (
        unreliable(request) if request.id in tried else tried.add(request.id) or HANG
    )
    end_runs(1)

    logged = settled(server, webhook, len(causes))
    arrived = defaultdict(set)
    for request in receiver.requests:
        request.verified(webhook["secret"])
    for request in receiver.accepted:
        arrived[request.data["dag_run_id"], request.data["ending"]["cause"]].add(request.id)
    assert arrived == {(one["dag_run_id"], causes[one["dag_run_id"]]): {one["message_id"]} for one in logged}
    assert len(logged) == len(arrived) == len(causes) == 30
    assert logged[-1]["attempts"][0]["error"] == "no answer within 15 s"


def test_only_the_leader_sends_and_a_standby_takes_over(server, receiver, tmp_path):
    server.start().define("order", ORDER)
    with Server(tmp_path, server.database_url) as standby:
        standby.start()
        webhook = create(standby, receiver.url)
        standby.run("order", "first")
        settled(standby, webhook)
        server.stop(signal.SIGKILL)
        standby.run("order", "second")
        settled(standby, webhook, 2)
        assert [request.data["dag_run_id"] for request in receiver.requests] == ["first", "second"]


def test_retention_keeps_the_events_that_a_webhook_has_not_read(server, receiver):
    def clean():
        server.sql("UPDATE event SET at = at - interval '1 day'")
        succeeds(server, "db", "clean", "--clean-before-timestamp", "2999-01-01", "--tables", "log", "--yes")
        return [
            row[0]
            for row in server.sql(
                "SELECT run_id FROM event WHERE type = 'run' AND state = 'success' ORDER BY id"
            )
        ]

    server.start().define("order", ORDER)
    server.run("order", "before")
    webhook = create(server, receiver.url)
    with server.holding("SELECT FROM webhook FOR UPDATE"):
        server.run("order", "first")
        server.run("order", "second")
        assert clean() == ["first", "second"]
    settled(server, webhook, 2)
    server.set_paused("order", True)
    assert clean() == []


def test_old_deliveries_are_pruned_unless_they_are_still_being_tried(server, receiver):
    receiver.answer = lambda request: Answer(200 if request.path == "/hook" else 500, {"Retry-After": "3600"})
    server.start().define("order", ORDER)
    up, down, off = (create(server, receiver.url + path) for path in ("", "/down", "/off"))
    server.run("order", "old")
    settled(server, up)
    server.sql("UPDATE webhook_delivery SET created_at = now() - interval '31 days'")
    server.call("PATCH", path_of(off), {"is_enabled": False})
    server.run("order", "new")
    settled(server, up, 2)
    server.stop()
    server.start()
    until(lambda: not deliveries(server, off))
    assert [[one["dag_run_id"] for one in deliveries(server, each)] for each in (up, down)] == [
        ["new"],
        ["old", "new"],
    ]


def test_a_secret_stays_masked_for_as_long_as_its_webhook_exists(server, receiver):
    server.start().define("order", ORDER)
    kept = create(server, receiver.url.replace("//", "//ada:p%40ss-91x@"))
    server.call("DELETE", path_of(create(server, receiver.url)), status=204)
    before = len(server.sql("UPDATE remembered_secret SET seen_at = now() - interval '8 days' RETURNING id"))
    server.stop()
    server.start()
    until(lambda: len(server.sql("SELECT FROM remembered_secret")) == before - 1)
    assert server.trigger("order", note=f"{kept['secret']} p@ss-91x")["note"] == "whsec_*** ***"


def test_a_backup_holds_webhooks_and_what_is_pending(server, receiver, new_database, tmp_path):
    receiver.answer = lambda request: Answer(500)
    server.start(SLIPSTREAM_SECRET_KEY="the key").define("order", ORDER)
    webhook = create(server, receiver.url + "?sig=query-55z")
    server.run("order")
    delivery = attempted(server, webhook)
    server.stop()
    backup, url = tmp_path / "backup.tar.gz", new_database()
    succeeds(server, "db", "backup", str(backup), "--database-url", server.database_url)
    assert readable_in(backup, [webhook["secret"][6:], "query-55z"]) == []
    receiver.answer = lambda request: Answer()
    (tmp_path / "restored").mkdir()
    with Server(tmp_path / "restored", url) as restored, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLIPSTREAM_SECRET_KEY", "the key")
        succeeds(restored, "db", "restore", str(backup), "--database-url", url)
        restored.start(SLIPSTREAM_SECRET_KEY="the key")
        assert statuses(settled(restored, webhook)[0])[0] == 500
        (request,) = receiver.accepted
        assert request.id == delivery["message_id"] and request.verified(webhook["secret"])
        restored.stop()

        restored.launch(SLIPSTREAM_SECRET_KEY="another key")
        assert restored.process.wait(60) == 1 and "1 webhook" in restored.output.read_text()
        restored.start("--forget-unreadable-secrets", SLIPSTREAM_SECRET_KEY="another key")
        assert restored.get("/webhooks")["webhooks"] == []


def test_https_needs_a_trusted_certificate_and_other_hosts_go_through_the_proxy(server, tmp_path):
    def tls(authority):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        return context

    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    with (
        Receiver(tls=tls(authority)) as trusted,
        Receiver(tls=tls(trustme.CA())) as other,
        Receiver() as proxy,
    ):
        # This is the proxy's own address, in a spelling that the server does not take for loopback.
        elsewhere = proxy.url.replace("127.0.0.1", "127.1")
        through = dict.fromkeys(["http_proxy", "https_proxy"], proxy.url.removesuffix("/hook"))
        server.start(SSL_CERT_FILE=str(tmp_path / "ca.pem"), no_proxy="", **through).define("order", ORDER)
        good, bad, far = (create(server, url) for url in (trusted.url, other.url, elsewhere))
        server.run("order")
        assert [statuses(settled(server, each)[0]) for each in (good, far)] == [[200], [200]]
        assert "certificate is not trusted" in attempted(server, bad)["attempts"][0]["error"]
        assert [request.path for request in proxy.requests + other.requests] == [elsewhere]


def test_with_no_webhook_a_run_costs_no_query(server):
    server.start().define("order", ORDER)
    server.run("order", "first")
    server.sql("ALTER TABLE webhook_delivery RENAME TO hidden")  # any query would now end the server
    with server.holding("LOCK webhook"):
        assert server.run("order") == "success" and not server.sql(IS_BLOCKED)
