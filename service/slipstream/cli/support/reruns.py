"""Clearing and marking task instances: first a preview, then the question, then the change."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from slipstream.cli.support import output
from slipstream.cli.support.output import Json, say
from slipstream.cli.support.remote import command_line
from slipstream.cli.support.triggering import note_if_paused
from slipstream.common.api_paths import dag_path, task_path
from slipstream.common.errors import SlipstreamError
from slipstream.common.words import counted, instance_name

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client

_SHOWN_BEFORE_ASKING = 20

only_failed = click.option(
    "--only-failed",
    "-f",
    is_flag=True,
    help="Only tasks that failed, that a failure held back, or that were cut short.",
)


def clear(client: Client, dag_id: str, which: Json, *, original_code: bool, dry_run: bool, yes: bool) -> None:
    path = f"{dag_path(dag_id)}/clearTaskInstances"
    body = which | {"run_on_latest_version": not original_code}
    preview = client.send("POST", path, body | {"dry_run": True})
    check_newest_code(preview)
    if not _total(preview):
        output.result(preview)
        say(f"Nothing to clear: no {'failed ' if which['only_failed'] else ''}task instance matches.")
        return
    code = f"the {'original' if original_code else 'newest'} code"
    _show(preview, f"run again, on {code}", dry_run=dry_run)
    if preview["total_removed"]:
        say(f"That code no longer has {_names(preview['removed'], preview['total_removed'])}.")
    _warn_of_interrupted(preview, "Add --cut-short to run them too.")
    if dry_run:
        return
    if not yes:
        output.confirm("Clear them?")
    cleared = client.send("POST", path, body | {"dry_run": False})
    output.result(cleared)
    say(f"Cleared {_instances(cleared)}.")
    note_if_paused(client, dag_id, "only backfill runs go on")


def check_newest_code(preview: Json) -> None:
    if problem := preview["newest_code_problem"]:
        raise SlipstreamError(
            f"the newest code cannot be used: {problem}. "
            "To run the code that each run has, add --original-code"
        )


def mark(
    client: Client, dag_id: str, run_id: str, task_id: str, body: Json, *, dry_run: bool, yes: bool
) -> None:
    path, state = task_path(dag_id, run_id, task_id), body["new_state"]
    if (map_index := body.pop("map_index")) is not None:
        path += f"/{map_index}"
    preview = client.send("PATCH", f"{path}/dry_run", body)
    if not preview["total_entries"]:
        output.result(preview)
        say(f"Nothing to mark: the state is already {state}.")
        return
    reaches_others = any(instance["task_id"] != task_id for instance in preview["task_instances"])
    if dry_run or reaches_others:
        _show(preview, f"be marked {state}", dry_run=dry_run)
    if preview["total_resumed"]:
        output.note(f"That frees {_names(preview['resumed'], preview['total_resumed'])} to run again.")
    retry = command_line("runs", "clear", dag_id, run_id, "--only-failed")
    _warn_of_interrupted(preview, f"To run them: {retry}")
    if dry_run:
        return
    if reaches_others and not yes:
        output.confirm("Mark them?")
    marked = client.send("PATCH", path, body)
    output.result(marked)
    say(f"Marked {_instances(marked) if reaches_others else task_id} as {state}.")


def _warn_of_interrupted(preview: Json, advice: str) -> None:
    if left := preview["left_cut_short"]:
        instances = counted(left, "other task instance")
        say(f"The run cannot succeed without {instances} that it cut short. {advice}")


def _names(instances: list[Json], total: int) -> str:
    names = [instance_name(i["task_id"], i["map_index"]) for i in instances[:_SHOWN_BEFORE_ASKING]]
    return ", ".join(names) + (f" and {total - len(names):,} more" if total > len(names) else "")


def _total(answer: Json) -> int:
    return int(answer["total_entries"] + answer["total_added"])


def _instances(answer: Json) -> str:
    return counted(_total(answer), "task instance")


def _show(preview: Json, fate: str, *, dry_run: bool) -> None:
    instances = preview["task_instances"] + [added | {"state": "new"} for added in preview["added"]]
    shown = instances if dry_run else instances[:_SHOWN_BEFORE_ASKING]
    if dry_run:
        output.result(preview)
    output.table(
        ["Run", "Task", "State"], ([i["dag_run_id"], i["task_id"], i["state"] or "none"] for i in shown)
    )
    if hidden := _total(preview) - len(shown):
        say(f"and {hidden:,} more" + ("" if dry_run else ", which --dry-run lists"))
    running = sum(instance["state"] == "running" for instance in instances)
    stopping = f" That stops {counted(running, 'running task')}." if running else ""
    say("", f"{_instances(preview)} would {fate}.{stopping}")
