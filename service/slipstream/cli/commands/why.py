"""`slipstream why`."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

import click

from slipstream.cli.support import output
from slipstream.cli.support.output import say
from slipstream.cli.support.remote import command_line, dag_argument, with_client
from slipstream.common.api_paths import dag_path, run_path, task_path
from slipstream.common.errors import SlipstreamError

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client


@click.command()
@dag_argument
@click.argument("dag_run_id", metavar="[RUN", required=False)
@click.argument("task_id", metavar="[TASK]]", required=False)
@click.option("--map-index", type=click.IntRange(-1), help="Which instance of a mapped task.")
@click.option("--date", metavar="DATE", help="Ask about the run of this logical date, in the DAG's zone.")
@with_client
def why(
    client: Client,
    dag_id: str,
    dag_run_id: str | None,
    task_id: str | None,
    map_index: int | None,
    date: str | None,
) -> None:
    """Say why a DAG, a run or a task is not running, or has failed, and what would free it.

    \b
      slipstream why sales
      slipstream why sales --date 2024-03-10
      slipstream why sales scheduled__2024-03-10T00:00:00+00:00 load
    """
    if date is not None and dag_run_id is not None:
        raise SlipstreamError("give a RUN or a --date, not both")
    if map_index is not None and task_id is None:
        raise SlipstreamError("--map-index needs a TASK")
    if dag_run_id is None:
        answer = client.get(f"{dag_path(dag_id)}/why", date=() if date is None else date)
    elif task_id is None:
        answer = client.get(f"{run_path(dag_id, dag_run_id)}/why")
    else:
        index = -1 if map_index is None else map_index
        answer = client.get(f"{task_path(dag_id, dag_run_id, task_id)}/why", map_index=index)
    output.result(answer)
    first, *rest = (step["text"] for step in answer["steps"])
    say(first, *(f"  -> {text}" for text in rest))
    if answer["actions"]:
        say("", "What you can do:")
    for action in answer["actions"]:
        say(
            f"  {action['text']}",
            *([f"    {_for_this_server(action['command'])}"] if action["command"] else []),
        )


def _for_this_server(command: str) -> str:
    """Adds the options that chose the server to a suggested command. They must come before any `--`."""
    _, *words = shlex.split(command)
    end = words.index("--") if "--" in words else len(words)
    return f"{command_line(*words[:end])} {shlex.join(words[end:])}".rstrip()
