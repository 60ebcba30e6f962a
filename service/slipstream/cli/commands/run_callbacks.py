"""`slipstream runs callbacks`."""

from __future__ import annotations

from typing import TYPE_CHECKING
from urllib.parse import quote

import click

from slipstream.cli.commands.task_log import show_lines
from slipstream.cli.support import formatting, output, remote
from slipstream.cli.support.output import Json, say
from slipstream.cli.support.remote import command_line, with_client
from slipstream.common.api_paths import run_path
from slipstream.common.words import instance_name

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client


@click.command()
@remote.dag_argument
@remote.run_argument
@click.option("--task", "task_id", metavar="TASK", help="Only this task's.")
@click.option("--log", "log_id", metavar="ID", help="Print this log instead. The list has the ids.")
@with_client
def callbacks(client: Client, dag_id: str, dag_run_id: str, task_id: str | None, log_id: str | None) -> None:
    """List the callbacks of a run and its tasks, with their states and errors."""
    path = f"{run_path(dag_id, dag_run_id)}/callbacks"
    if log_id:
        for line in client.lines(f"{path}/logs/{quote(log_id, safe='')}"):
            show_lines([line])
        return
    which: Json = {"task_id": task_id} if task_id else {}
    found = client.get_all(path, "callbacks", **which)
    output.result(found)
    output.table(["Of", "Try", "Kind", "Callback", "State", "Took", "Log", "Error"], map(_row, found))
    if not found:
        say(f"{task_id or dag_run_id} has called no callbacks.")
    elif failed := next((each for each in found if each["state"] == "failed"), None):
        command = command_line("runs", "callbacks", dag_id, dag_run_id, "--log", failed["log_id"])
        say("", f"See a log with: {command}")


def _row(callback: Json) -> list[object]:
    return [
        instance_name(callback["task_id"], callback["map_index"]) if callback["task_id"] else "the run",
        *(callback[field] for field in ("try_number", "kind", "name", "state")),
        formatting.duration(callback["duration"]),
        callback["log_id"],
        " ".join((callback["error"] or "").split()),
    ]
