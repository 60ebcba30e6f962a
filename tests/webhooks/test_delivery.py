"""What a receiver is sent, and what its answers lead to."""

import itertools
import json
from base64 import b64encode
from datetime import datetime, timedelta

import pytest
from standardwebhooks import WebhookVerificationError

from slipstream.common.limits import WEBHOOK_PAYLOAD_BYTES
from slipstream.webhooks.service import REQUESTS_AT_ONCE
from tests.support.receiver import HANG, HANG_UP, Answer, Receiver
from tests.support.server import run_path, until
from tests.webhooks.kit import attempted, create, deliveries, path_of, settled, statuses


def cancel(server, run_id):
    server.trigger("order", run_id, conf={"gate": "never"})
    server.call("POST", run_path("order", run_id) + "/cancel")


def test_the_payload_is_signed_and_has_what_a_wait_gives(shop, receiver):
    shop.run("order", "before")
    webhook = create(shop, receiver.url)
    body = {"dag_run_id": "r", "conf": {"result": 2**70, "text": "é\u2028\0"}}
    waited = shop.call("POST", "/dags/order/dagRuns?wait=60&result=charge", body)
    (delivery,), (request,) = settled(shop, webhook), receiver.requests
    payload = request.verified(webhook["secret"])
    assert payload["type"] == "run.success" and request.headers["content-type"] == "application/json"
    assert waited.pop("results") == {"charge": 2**70}
    assert payload["data"] == {
        **{name: waited[name] for name in ("dag_id", "dag_run_id", "state", "ending")},
        "run": shop.get(run_path("order", "r")),
        "results": {"charge": 2**70},
        "omitted": {},
    }
    assert (delivery["message_id"], delivery["state"], statuses(delivery)) == (request.id, "success", [200])
    assert shop.get(f"{path_of(webhook)}/deliveries/{delivery['id']}")["payload"] == payload


def test_runs_are_chosen_by_dag_and_state(shop, receiver):
    shop.define("other", "with DAG('other'): EmptyOperator(task_id='t')")
    wanted = [
        ({}, ["cancel", "fail", "other", "pass"]),
        ({"dag_id": "order", "states": ["success"], "result": ["price"]}, ["pass"]),
        ({"states": ["failed"]}, ["cancel", "fail"]),
        ({"states": ["cancelled"]}, ["cancel"]),
    ]
    made = [create(shop, f"{receiver.url}/{n}", **fields) for n, (fields, _) in enumerate(wanted)]
    shop.run("other", "other")
    shop.run("order", "pass")
    shop.run("order", "fail", conf={"error": "card declined"})
    cancel(shop, "cancel")
    settled(shop, made[0], 4)
    for webhook, (_, runs) in zip(made, wanted, strict=True):
        assert sorted(one["dag_run_id"] for one in settled(shop, webhook)) == runs
    sent = {(request.path[-1], request.data["dag_run_id"]): request.data for request in receiver.requests}
    assert (sent["0", "pass"]["results"], sent["1", "pass"]["results"]) == ({"charge": "paid"}, {"price": 7})
    assert sent["2", "fail"]["ending"]["error"] == "ValueError: card declined"
    assert sent["3", "cancel"]["ending"]["cause"] == "cancelled"
    until(lambda: not shop.sql("SELECT FROM attempt WHERE state IS NULL"))


def test_a_run_that_ends_again_is_another_delivery(shop, receiver):
    webhook = create(shop, receiver.url)
    shop.run("order")
    settled(shop, webhook)
    shop.call("POST", run_path("order", "r") + "/clear", {"dry_run": False})
    settled(shop, webhook, 2)
    first, second = receiver.requests
    assert first.id != second.id and first.data["run"]["end_date"] < second.data["run"]["end_date"]


def test_a_run_that_changed_before_its_end_was_read_is_told_as_it_ended(shop, receiver):
    webhook = create(shop, receiver.url)
    with shop.holding("SELECT FROM webhook FOR UPDATE"):  # which stops the making of deliveries
        shop.run("order", "first")
        until(lambda: shop.sql("SELECT FROM pg_locks WHERE NOT granted"))
        shop.run("order", "cleared")
        shop.call("POST", run_path("order", "cleared") + "/clear", {"dry_run": False})
        shop.finish("order", "cleared")
        shop.run("order", "deleted", conf={"error": "no"})
        shop.call("DELETE", run_path("order", "deleted"), status=204)
    path = f"{path_of(webhook)}/deliveries"
    told = [shop.get(f"{path}/{one['id']}")["payload"]["data"] for one in settled(shop, webhook, 4)]
    changed = {"run": "changed", "results": "changed"}
    assert [one["omitted"] for one in told] == [{}, changed, {}, changed]
    assert (told[3]["state"], told[3]["run"], told[3]["ending"]["error"]) == (
        "failed",
        None,
        "ValueError: no",
    )


@pytest.mark.parametrize(
    ("conf", "omitted"),
    [
        ({"times": WEBHOOK_PAYLOAD_BYTES}, ["results"]),
        ({"pad": "x" * WEBHOOK_PAYLOAD_BYTES}, ["run"]),
        ({"result": "x", "times": 150_000, "pad": "x" * 140_000}, ["results"]),
        ({"result": "x", "times": 250_000}, []),
    ],
)
def test_what_is_too_large_is_left_out(shop, receiver, conf, omitted):
    create(shop, receiver.url)
    shop.run("order", conf=conf)
    (request,) = receiver.wait_for(1)
    assert len(request.body) <= WEBHOOK_PAYLOAD_BYTES
    assert request.data["omitted"] == dict.fromkeys(omitted, "too_large")
    assert [part for part in ("run", "results") if request.data[part] is None] == omitted


def test_secrets_are_masked_even_if_they_are_learnt_later(shop, receiver):
    webhook = create(shop, receiver.url)
    shop.call("POST", "/variables", {"key": "known_token", "value": "known-4f9a"}, 201)
    shop.run("order", "later-77c1", conf={"result": "known-4f9a later-77c1"})
    shop.run("order", "fails", conf={"error": "known-4f9a"})
    delivery = settled(shop, webhook, 2)[0]
    assert not any(b"known-4f9a" in request.body for request in receiver.requests)
    shop.call("POST", "/variables", {"key": "later_token", "value": "later-77c1"}, 201)
    shop.call("POST", f"{path_of(webhook)}/deliveries/{delivery['id']}/redeliver")
    again = receiver.wait_for(3)[2]
    assert again.data["results"] == {"charge": "*** ***"} and again.data["run"]["conf"] == {
        "result": "*** ***"
    }
    assert (again.id, again.data["dag_run_id"]) == (delivery["message_id"], "later-77c1")


def test_failures_are_retried_with_one_id_and_no_redirect_is_followed(shop, receiver):
    answers = iter([Answer(307, {"Location": "/elsewhere"}, b"moved\0\xff"), HANG_UP, Answer(204)])
    receiver.answer = lambda request: next(answers)
    webhook = create(shop, receiver.url)
    shop.run("order")
    (delivery,) = settled(shop, webhook)
    assert (delivery["state"], statuses(delivery)) == ("success", [307, None, 204])
    assert delivery["attempts"][0]["response"] == "moved\\x00\ufffd"
    assert delivery["attempts"][1]["error"] == "the connection was lost before an answer came"
    assert len({(request.path, request.id, request.body) for request in receiver.requests}) == 1
    assert len({request.headers["webhook-timestamp"] for request in receiver.requests}) > 1
    metrics = shop.request("GET", "/metrics").body
    for name, value in (("successes_total", 1), ("failed_attempts_total", 2), ("pending", 0), ("enabled", 1)):
        assert f'slipstream_webhook_{name}{{webhook="{webhook["id"]}"}} {value}.0' in metrics


def test_retry_after_puts_off_the_retry_and_the_other_deliveries(shop, receiver):
    receiver.answer = lambda request: Answer(429, {"Retry-After": "7200"})
    webhook = create(shop, receiver.url)
    shop.run("order")
    delivery = attempted(shop, webhook)
    due, tried = map(datetime.fromisoformat, (delivery["next_attempt_at"], delivery["attempts"][0]["at"]))
    assert timedelta(hours=2) <= due - tried < timedelta(hours=2, minutes=1)
    with Receiver() as other:
        witness = create(shop, other.url)
        shop.run("order", "next")
        settled(shop, witness)
        assert len(receiver.requests) == 1
        shop.call("PATCH", path_of(webhook), {"url": other.url})
        assert [request.data["dag_run_id"] for request in other.wait_for(2)] == ["next", "next"]


def test_a_delivery_fails_after_a_day_and_can_be_redelivered(shop, receiver):
    receiver.answer = lambda request: Answer(500)
    webhook = create(shop, receiver.url)
    shop.run("order")
    attempted(shop, webhook)
    shop.sql("UPDATE webhook_delivery SET failing_since = now() - interval '1 day'")
    (failed,) = settled(shop, webhook)
    assert (failed["state"], failed["next_attempt_at"]) == ("failed", None)
    answers = iter([Answer(500), Answer()])
    receiver.answer = lambda request: next(answers)
    assert shop.call("POST", f"{path_of(webhook)}/redeliver", {"since": "2999-01-01"}) == {"redelivered": 0}
    assert shop.call("POST", f"{path_of(webhook)}/redeliver") == {"redelivered": 1}
    assert statuses(settled(shop, webhook)[0]) == [*statuses(failed), 500, 200]


def test_410_disables_the_webhook_until_an_admin_enables_it(shop, receiver):
    receiver.answer = lambda request: Answer(410)
    webhook = create(shop, receiver.url)
    shop.run("order")
    (gone,) = settled(shop, webhook)
    shown = shop.get(path_of(webhook))
    assert (gone["state"], shown["is_enabled"]) == ("failed", False) and "410" in shown["disabled_reason"]
    assert "enable it first" in shop.call("POST", f"{path_of(webhook)}/redeliver", status=409)["detail"]
    shop.run("order", "missed")
    receiver.answer = lambda request: Answer()
    shop.call("PATCH", path_of(webhook), {"is_enabled": True})
    shop.run("order", "after")
    assert [one["dag_run_id"] for one in settled(shop, webhook, 2)] == ["r", "after"]


def test_only_the_start_of_an_endless_answer_is_read(shop, receiver):
    receiver.answer = lambda request: Answer(body=itertools.repeat(b"x" * 4096))
    webhook = create(shop, receiver.url)
    shop.run("order")
    (attempt,) = settled(shop, webhook)[0]["attempts"]
    assert (attempt["status"], attempt["response"]) == (200, "x" * 500) and attempt["duration"] < 15


def test_credentials_are_sent_but_never_shown_or_stored_in_the_clear(shop, receiver):
    receiver.answer = lambda request: Answer(
        400, body=f"{request.path} {request.headers['authorization']}".encode()
    )
    webhook = create(shop, receiver.url.replace("//", "//ada:p%40ss-91x@") + "?sig=query-55z")
    assert webhook["url"] == receiver.url.replace("//", "//***@") + "?sig=***"
    key = webhook.pop("secret").removeprefix("whsec_")
    shop.run("order", conf={"result": f"{key} p@ss-91x"})
    delivery = attempted(shop, webhook)
    assert delivery["attempts"][0]["response"] == "/hook?sig=*** Basic ***"
    shop.call("PATCH", path_of(webhook), {"url": webhook["url"], "description": "the URL stays"})
    shop.call("POST", f"{path_of(webhook)}/deliveries/{delivery['id']}/redeliver")
    request = receiver.wait_for(len(receiver.requests) + 1)[-1]
    login = b64encode(b"ada:p@ss-91x").decode()
    assert (request.path, request.headers["authorization"]) == ("/hook?sig=query-55z", f"Basic {login}")
    assert request.data["results"] == {"charge": "*** ***"}
    seen = json.dumps([shop.get("/webhooks"), shop.get("/eventLogs?limit=10000"), deliveries(shop, webhook)])
    seen += shop.output.read_text() + str(shop.sql("SELECT webhook::text FROM webhook")[0][0])
    assert [secret for secret in (key, "ss-91x", login, "query-55z") if secret in seen] == []


def test_a_rotated_secret_signs_beside_the_old_one(shop, receiver):
    given = "whsec_" + b64encode(b"a secret of 24 bytes, ok").decode()
    webhook = create(shop, receiver.url, secret=given)
    shop.run("order", "before")
    (before,) = receiver.wait_for(1)
    new = shop.call("POST", f"{path_of(webhook)}/rotateSecret")["secret"]
    shop.run("order", "after")
    after = receiver.wait_for(2)[1]
    assert before.verified(given) and after.verified(given) == after.verified(new)
    with pytest.raises(WebhookVerificationError):
        before.verified(new)


def test_a_hanging_receiver_with_a_long_backlog_delays_nobody_else(shop, receiver):
    with Receiver(lambda request: HANG) as hanging:
        stuck, healthy = create(shop, hanging.url), create(shop, receiver.url)
        shop.sql(
            """
            INSERT INTO webhook_delivery (webhook, message_id, run, dag_id, run_id, run_state, payload, next_attempt_at)
            SELECT $1, n, 0, 'order', n, 'success', '{}', now() FROM generate_series(1, 100000) n
            """,
            stuck["id"],
        )
        shop.run("order", "first")
        hanging.wait_for(REQUESTS_AT_ONCE)
        shop.run("order", "second")
        settled(shop, healthy, 2)
        # All of that happened while the first requests were still hanging.
        assert not shop.sql("SELECT FROM webhook WHERE failed_attempts > 0")
        assert len(hanging.requests) == REQUESTS_AT_ONCE
        assert shop.get(path_of(stuck))["pending_deliveries"] == 100_002
        shop.call("DELETE", path_of(stuck), status=204)


def test_the_result_of_a_map_over_nothing_is_an_empty_list(shop, receiver):
    shop.define("nothing", "with DAG('nothing'): task(task_id='each')(lambda n: n).expand(n=[])")
    webhook = create(shop, receiver.url)
    shop.run("nothing")
    settled(shop, webhook)
    assert receiver.requests[0].verified(webhook["secret"])["data"]["results"] == {"each": []}


def test_runs_that_are_read_together_keep_their_own_results(shop, receiver):
    last, named = create(shop, receiver.url), create(shop, receiver.url, result=["price"])
    times = {"one": 1, "large": 1 << 20, "two": 2, "deleted": 1, "three": 3}
    with shop.holding("SELECT FROM webhook FOR UPDATE"):
        shop.run("order", "first")
        until(lambda: shop.sql("SELECT FROM pg_locks WHERE NOT granted"))
        for run_id, count in times.items():
            shop.run("order", run_id, conf={"result": "x", "times": count})
        shop.call("DELETE", run_path("order", "deleted"), status=204)

    def results(webhook):
        ids = {one["message_id"] for one in settled(shop, webhook, len(times) + 1)}
        sent = {one.data["dag_run_id"]: one.data for one in receiver.requests if one.id in ids}
        return [sent[run_id]["results"] or sent[run_id]["omitted"]["results"] for run_id in times]

    assert results(last) == [{"charge": "x"}, "too_large", {"charge": "xx"}, "changed", {"charge": "xxx"}]
    assert results(named) == [{"price": 7}] * 3 + ["changed", {"price": 7}]
