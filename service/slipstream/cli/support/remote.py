"""What the commands that speak to a server have in common."""

import functools
import re
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click
from click.core import ParameterSource

from slipstream.cli.support import completion_names, options, output
from slipstream.cli.support.output import Json
from slipstream.common.errors import NotFoundError, SlipstreamError

if TYPE_CHECKING:
    from msgspec import Raw


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Passes a Client as the first argument.

    In error messages, an API field is replaced by the option of the same name.
    """
    return options.as_json(with_client_only(command))


def with_client_only(command: Callable[..., None]) -> Callable[..., None]:
    """Without --json, for the commands in which Airflow gives that flag another meaning."""

    @click.option("--verbose", "-v", is_flag=True, hidden=True, expose_value=False)  # Airflow's log level
    @options.home
    @options.setting(
        "--server-url",
        help="A server elsewhere. Set SLIPSTREAM_TOKEN too, or SLIPSTREAM_USERNAME and SLIPSTREAM_PASSWORD.",
    )
    @functools.wraps(command)
    def connected(*, home: Path, server_url: str | None, **given: Any) -> None:
        from slipstream.cli.support.client import Client  # imported late, to keep --help fast

        as_json, airflow_format = given.pop("as_json", False), given.pop("airflow_format", "table")
        if as_json and airflow_format != "table":
            raise click.UsageError("give either --json or --output")
        parameters = click.get_current_context().command.params
        flags = {str(each.name): each.opts[0] for each in parameters if isinstance(each, click.Option)}
        try:
            command(Client(home, server_url, flags), **given)
        except UnicodeEncodeError:
            raise SlipstreamError("an argument or a variable is not valid UTF-8") from None
        except SlipstreamError as error:
            raise SlipstreamError(output.inert(str(error))) from None

    return connected


def read_json(_context: click.Context, option: click.Parameter, text: str | None) -> "Raw | None":
    """Validates JSON but keeps its text as it was typed, so that no number changes."""
    import msgspec

    try:
        return None if text is None else msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise SlipstreamError(f"""{option.opts[0]}: {error}; write it like '{{"key": "value"}}'""") from None


def conf(field: str) -> Callable[[options.F], options.F]:
    return click.option("--conf", "-c", field, metavar="JSON", callback=read_json, help="The run's conf.")


dag_argument = click.argument("dag_id", metavar="DAG", shell_complete=completion_names.of_dags)
run_argument = click.argument("dag_run_id", metavar="RUN", shell_complete=completion_names.of_runs)
task_argument = click.argument("task_id", metavar="TASK", shell_complete=completion_names.of_tasks)
tasks = click.option(
    "--task",
    "task_ids",
    metavar="TASK",
    multiple=True,
    shell_complete=completion_names.of_tasks,
    help="Only this task. Repeatable.",
)
airflow_output = click.option(
    "--output",
    "-o",
    "airflow_format",
    type=click.Choice(["table", "json", "yaml", "plain"]),
    default="table",
    help="Other than table, Airflow's columns in Airflow's form.",
)
columns = click.option("--columns", metavar="A,B", help="Show just these fields of the API's objects.")
upstream = click.option("--upstream", "-u", "include_upstream", is_flag=True, help="Also the tasks before.")
downstream = click.option("--downstream", "-d", "include_downstream", is_flag=True, help="Also those after.")
original_code = click.option(
    "--original-code", is_flag=True, help="Rerun on each run's code, not the newest."
)
dry_run = click.option("--dry-run", is_flag=True, help="Only show what would be done.")
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


def chosen_tasks(task_ids: tuple[str, ...], *, upstream: bool, downstream: bool) -> Json:
    if (upstream or downstream) and not task_ids:
        raise SlipstreamError(f"{'--upstream' if upstream else '--downstream'} needs a --task to start from")
    return {"task_ids": task_ids or None, "include_upstream": upstream, "include_downstream": downstream}


def triggered_record(run: Json) -> Json:
    """The columns of Airflow's `dags trigger`."""
    dates = (
        "data_interval_start",
        "data_interval_end",
        "end_date",
        "last_scheduling_decision",
        "logical_date",
    )
    rest = ("run_type", "start_date", "state", "triggering_user_name")
    return {name: run[name] for name in ("conf", "dag_id", "dag_run_id", *dates, *rest)}


def named_path(collection: str, name: str) -> str:
    if not name:
        raise SlipstreamError("the name is empty")
    return f"/{collection}/{quote(name, safe='')}"


def matching(pattern: str, candidates: Iterable[str], noun: str) -> list[str]:
    """The candidates in which the regular expression is found. Raises if there are none."""
    try:
        found = list(filter(re.compile(pattern).search, candidates))
    except re.error as error:
        raise click.UsageError(f"{pattern!r} is not a regular expression: {error}") from None
    if not found:
        raise NotFoundError(f"no {noun} matches {pattern!r}")
    return found


def command_line(*words: object) -> str:
    """A command to suggest, which speaks to the same server as this one."""
    context, line = click.get_current_context(), ["slipstream", *words]
    for name, flag in (("home", "--home"), ("server_url", "--server-url")):
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            line += [flag, context.params[name]]
    return shlex.join(map(str, line))
