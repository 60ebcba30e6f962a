"""`slipstream webhooks`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import click

from slipstream.cli.support import completion_names, formatting, options, output, remote
from slipstream.cli.support.output import Json, note, say
from slipstream.cli.support.remote import with_client
from slipstream.common.words import counted

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client

_webhook = click.argument("webhook_id", metavar="ID", type=click.IntRange(1))
_secret = click.option("--secret", help="Sign with this whsec_ secret. By default one is made.")


def _fields(command: options.F) -> options.F:
    dag = click.option(
        "--dag", "dag_id", metavar="DAG", shell_complete=completion_names.of_dags, help="Only its runs."
    )
    states = click.option(
        "--state",
        "states",
        multiple=True,
        type=click.Choice(["success", "failed", "cancelled", "timed_out"]),
        help="Only runs that end so; failed includes the last two. Repeatable.",
    )
    result = click.option(
        "--result",
        metavar="TASK",
        multiple=True,
        help="Send this task's return value, and not those of the DAG's last tasks. Repeatable.",
    )
    return dag(states(result(click.option("--description", help="What it is for.")(command))))


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, ())}


@click.group()
def webhooks() -> None:
    """Have the ends of runs posted to other programs."""


@webhooks.command()
@click.argument("url")
@_fields
@_secret
@with_client
def create(client: Client, **fields: Any) -> None:
    """Post each run that ends from now on to URL, and print the signing secret."""
    webhook = client.send("POST", "/webhooks", _given(fields))
    output.result(webhook)
    say(webhook["secret"])
    note(f"Webhook {webhook['id']} posts to {webhook['url']}. Its secret is shown only once.")


@webhooks.command("list")
@with_client
def list_webhooks(client: Client) -> None:
    """List the webhooks."""
    found = client.get_all("/webhooks", "webhooks")
    output.result(found)
    output.table(list(_facts(found[0])) if found else [], (list(_facts(one).values()) for one in found))
    if not found:
        say("There are no webhooks.")


def _facts(webhook: Json) -> Json:
    return {
        "Id": webhook["id"],
        "URL": webhook["url"],
        "DAG": webhook["dag_id"] or "all",
        "States": webhook["states"] or "all",
        "Result": webhook["result"],
        "Pending": webhook["pending_deliveries"],
        "Disabled": webhook["disabled_reason"],
        "Description": webhook["description"],
    }


def _show(webhook: Json) -> None:
    output.result(webhook)
    output.facts(_facts(webhook).items())


@webhooks.command()
@_webhook
@with_client
def get(client: Client, webhook_id: int) -> None:
    """Show a webhook."""
    _show(client.get(f"/webhooks/{webhook_id}"))


@webhooks.command()
@_webhook
@click.option("--url", help="Post to this URL, also what is pending.")
@_fields
@click.option(
    "--unset",
    multiple=True,
    type=click.Choice(["dag", "state", "result", "description"]),
    help="Go back to this option's default. Repeatable.",
)
@click.option("--enable/--disable", "is_enabled", default=None, help="Resume or stop sending.")
@with_client
def update(client: Client, webhook_id: int, unset: tuple[str, ...], **fields: Any) -> None:
    """Change, enable or disable a webhook."""
    changes = {{"dag": "dag_id", "state": "states"}.get(name, name): None for name in unset} | _given(fields)
    if not changes:
        raise click.UsageError("Say what to change.")
    _show(client.send("PATCH", f"/webhooks/{webhook_id}", changes))


@webhooks.command("rotate-secret")
@_webhook
@_secret
@with_client
def rotate_secret(client: Client, webhook_id: int, secret: str | None) -> None:
    """Replace the signing secret, and print the new one."""
    webhook = client.send("POST", f"/webhooks/{webhook_id}/rotateSecret", {"secret": secret})
    output.result(webhook)
    say(webhook["secret"])
    note("It is shown only once. For a day, requests are signed with the old secret too.")


@webhooks.command()
@_webhook
@remote.yes
@with_client
def delete(client: Client, webhook_id: int, yes: bool) -> None:
    """Delete a webhook, with its deliveries. It asks first if some are pending."""
    if not yes and (pending := client.get(f"/webhooks/{webhook_id}")["pending_deliveries"]):
        output.confirm(f"Its pending deliveries ({pending:,}) will never be sent. Delete it?")
    client.send("DELETE", f"/webhooks/{webhook_id}")
    output.result({"id": webhook_id})
    say(f"Deleted webhook {webhook_id}.")


@webhooks.command()
@_webhook
@click.argument("delivery_id", metavar="[DELIVERY]", type=click.IntRange(1), required=False)
@click.option("--state", multiple=True, type=click.Choice(["pending", "success", "failed"]))
@click.option("--limit", default=50, show_default=True, type=click.IntRange(1), help="How many to list.")
@with_client
def deliveries(
    client: Client, webhook_id: int, delivery_id: int | None, state: tuple[str, ...], limit: int
) -> None:
    """List the newest deliveries, or show one with its attempts and its payload."""
    path = f"/webhooks/{webhook_id}/deliveries"
    if delivery_id:
        output.result(delivery := client.get(f"{path}/{delivery_id}"))
        found = [delivery]
    else:
        output.result(found := client.get_all(path, "deliveries", at_most=limit, state=state, order_by="-id"))
    headings = ["Id", "DAG", "Run", "Run's state", "Delivery", "Attempts", "Last answer", "Next (UTC)"]
    output.table(headings, map(_row, found))
    if not found:
        say("There are no deliveries.")
    elif delivery_id:
        say("")
        attempts = (
            [formatting.when(one["at"], "UTC"), one["duration"], _answer(one), one["response"]]
            for one in delivery["attempts"]
        )
        output.table(["Attempt (UTC)", "Seconds", "Answer", "Body"], attempts)
        say("", *json.dumps(delivery["payload"], indent=2).splitlines())


def _answer(attempt: Json) -> object:
    return attempt["status"] or attempt["error"]


def _row(delivery: Json) -> list[object]:
    attempts = delivery["attempts"]
    return [
        *(delivery[name] for name in ("id", "dag_id", "dag_run_id", "run_state", "state")),
        len(attempts),
        _answer(attempts[-1]) if attempts else None,
        formatting.when(delivery["next_attempt_at"], "UTC"),
    ]


@webhooks.command()
@_webhook
@click.argument("delivery_id", metavar="[DELIVERY]", type=click.IntRange(1), required=False)
@click.option("--failed", is_flag=True, help="All the deliveries that have failed.")
@click.option("--since", metavar="WHEN", help="With --failed, only those made since this date, in UTC.")
@with_client
def redeliver(
    client: Client, webhook_id: int, delivery_id: int | None, failed: bool, since: str | None
) -> None:
    """Send a delivery again, or all that have failed."""
    if failed == bool(delivery_id) or (since and not failed):
        raise click.UsageError("Give either a DELIVERY, or --failed and optionally --since.")
    if failed:
        answer = client.send("POST", f"/webhooks/{webhook_id}/redeliver", {"since": since})
    else:
        answer = client.send("POST", f"/webhooks/{webhook_id}/deliveries/{delivery_id}/redeliver")
    output.result(answer)
    say(f"Queued {counted(answer.get('redelivered', 1), 'message')} to be sent again.")
