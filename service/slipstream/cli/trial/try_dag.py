"""`slipstream dags test`."""

from pathlib import Path
from typing import Any

import click

from slipstream.cli import remote
from slipstream.cli.trial import command
from slipstream.cli.trial.command import Setup


@click.command()
@click.argument("dag_id", metavar="DAG")
@command.date_argument
@command.dag_file
@remote.conf("conf")
@command.mark_success
@command.trial_options
def test(*, place: Path | None, conf: Any, setup: Setup, **request: Any) -> None:
    """Run a DAG of the DAG folder once, with no server. It is `slipstream run`, by DAG id."""
    setup.run(place, conf=command.conf_text(conf), **request)
