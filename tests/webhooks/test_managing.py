"""The routes and the commands."""

import pytest

from slipstream.common import limits
from tests.cli.kit import data, refusal, rows, succeeds
from tests.support.receiver import Answer
from tests.support.server import run_path
from tests.webhooks.kit import attempted, create, deliveries, path_of, settled


@pytest.mark.parametrize(
    ("fields", "status", "problem"),
    [
        ({"url": "ftp://ada:hunter-2@127.0.0.1"}, 422, "http or https"),
        ({"secret": "hunter-2"}, 422, "24 to 64 random bytes"),
        ({"states": []}, 422, "states"),
        ({"states": ["running"]}, 422, "running"),
        ({"dag_id": "ordre"}, 404, "'order'"),
        ({"dag_id": "order", "result": ["chrage"]}, 404, "'charge'"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_stored(shop, receiver, fields, status, problem):
    answer = str(shop.call("POST", "/webhooks", {"url": receiver.url, **fields}, status))
    assert problem in answer and "hunter-2" not in answer
    assert shop.get("/webhooks") == {"webhooks": [], "total_entries": 0}


def test_the_number_of_webhooks_is_limited(shop, receiver):
    for _ in range(limits.WEBHOOKS):
        create(shop, receiver.url)
    assert "limit of 100" in str(shop.call("POST", "/webhooks", {"url": receiver.url}, 422))
    shop.run("order")
    assert len({request.id for request in receiver.wait_for(limits.WEBHOOKS)}) == limits.WEBHOOKS


def test_deleting_a_run_deletes_its_deliveries_but_those_still_to_be_sent(shop, receiver):
    receiver.answer = lambda request: Answer(500 if request.path.endswith("down") else 200)
    up, down = create(shop, receiver.url), create(shop, receiver.url + "/down")
    shop.run("order")
    settled(shop, up), attempted(shop, down)
    shop.call("DELETE", run_path("order", "r"), status=204)
    assert deliveries(shop, up) == []
    shop.call("PATCH", path_of(down), {"url": receiver.url})
    assert settled(shop, down)[0]["state"] == "success"


def test_the_commands_manage_a_webhook_and_the_audit_log_has_each_change(shop, receiver):
    secret = succeeds(
        shop, "webhooks", "create", receiver.url, "--dag", "order", "--state", "success"
    ).strip()
    (webhook,) = data(shop, "webhooks", "list")
    key = str(webhook["id"])
    assert "secret" not in webhook
    assert rows(succeeds(shop, "webhooks", "list"))[1] == f"{key} {receiver.url} order success 0"
    shop.run("order")
    delivery = str(settled(shop, webhook)[0]["id"])
    assert receiver.requests[0].verified(secret)
    assert (
        rows(succeeds(shop, "webhooks", "deliveries", key))[1] == f"{delivery} order r success success 1 200"
    )
    assert '"charge": "paid"' in succeeds(shop, "webhooks", "deliveries", key, delivery)
    secret = succeeds(shop, "webhooks", "rotate-secret", key).strip()
    succeeds(shop, "webhooks", "redeliver", key, delivery)
    assert receiver.wait_for(2)[1].verified(secret)
    settled(shop, webhook)
    changed = data(shop, "webhooks", "update", key, "--unset", "dag", "--disable")
    assert (changed["dag_id"], changed["states"], changed["is_enabled"]) == (None, ["success"], False)
    assert "enable it first" in refusal(shop.command("webhooks", "redeliver", key, "--failed"))
    succeeds(shop, "webhooks", "delete", key)
    assert refusal(shop.command("webhooks", "get", key)) == f"there is no webhook {key}"
    logged = shop.get("/eventLogs?event_prefix_pattern=webhook&order_by=-id&limit=5")["event_logs"]
    assert [(one["event"], one["owner"], one["subject"].split()[0]) for one in reversed(logged)] == [
        (f"webhook_{verb}", "admin", key)
        for verb in ("created", "secret_rotated", "redelivered", "disabled", "deleted")
    ]
