"""`slipstream run`, and `slipstream dags test`, which is the same by DAG id."""

from pathlib import Path
from typing import Any

import click

from slipstream.cli.support import remote
from slipstream.devtools.local_run import command
from slipstream.devtools.local_run.command import Setup


@click.command()
@click.argument("file", type=command.FILE)
@click.option("--dag", "dag_id", metavar="ID", help="Which DAG, if the file has several.")
@remote.conf("conf")
@click.option(
    "--logical-date", "-l", "typed_date", metavar="DATE", help="In the DAG's time zone. By default now."
)
@command.mark_success
@command.local_run_options
def run(*, file: Path, conf: Any, setup: Setup, **request: Any) -> None:
    """Run a DAG once, with no server set up.

    It runs on the real scheduler, with a database that is thrown away afterwards. What the tasks do is real.
    """
    setup.run(file, conf=command.conf_text(conf), **request)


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
