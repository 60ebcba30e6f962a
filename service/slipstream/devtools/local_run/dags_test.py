"""`slipstream dags test`."""

from pathlib import Path
from typing import Any

import click

from slipstream.cli.support import remote
from slipstream.devtools.local_run import command
from slipstream.devtools.local_run.command import Setup


@click.command()
@click.argument("dag_id", metavar="DAG")
@command.date_argument
@command.dag_file
@remote.conf("conf")
@command.mark_success
@command.local_run_options
def test(*, place: Path | None, conf: Any, setup: Setup, **request: Any) -> None:
    """Run a DAG of the DAG folder once, with no server. It is `slipstream run`, by DAG id."""
    setup.run(place, conf=command.conf_text(conf), **request)
