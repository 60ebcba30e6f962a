"""`slipstream tasks test`."""

import json
import os
from pathlib import Path
from typing import Any

import click

from slipstream.devtools.local_run import command
from slipstream.devtools.local_run.command import Setup


def _read_object(_context: click.Context, _option: click.Parameter, text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"it is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise click.BadParameter("""it must be a JSON object, like '{"key": "value"}'""")
    return value


@click.command()
@click.argument("dag_id", metavar="DAG")
@click.argument("only_task", metavar="TASK")
@command.date_argument
@command.dag_file
@click.option(
    "--task-params",
    "--conf",
    "-t",
    "-c",
    "params",
    metavar="JSON",
    default="{}",
    callback=_read_object,
    help="Values for params, which are also the run's conf.",
)
@click.option(
    "--env-vars", metavar="JSON", default="{}", callback=_read_object, help="Further environment variables."
)
@click.option(
    "--map-index", type=click.IntRange(-1), default=-1, help="Of a mapped task. By default all run."
)
@command.local_run_options
def test(
    *,
    place: Path | None,
    params: dict[str, Any],
    env_vars: dict[str, Any],
    map_index: int,
    setup: Setup,
    **request: Any,
) -> None:
    """Run one task alone and once, with no server. Its dependencies are ignored, and nothing is recorded."""
    from slipstream.core.settings import TEST_MODE_VARIABLE

    os.environ[TEST_MODE_VARIABLE] = "True"
    try:
        os.environ.update({name: v if isinstance(v, str) else json.dumps(v) for name, v in env_vars.items()})
    except (ValueError, OSError) as error:
        raise click.BadParameter(str(error), param_hint="--env-vars") from None
    setup.run(place, conf=json.dumps(params), map_index=None if map_index < 0 else map_index, **request)
