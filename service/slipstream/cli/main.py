"""The `slipstream` command. Each subcommand imports what it needs only when it runs."""

import io
import sys

import click

from slipstream.cli.backfills import backfill, backfills
from slipstream.cli.dags import dags
from slipstream.cli.providers import providers
from slipstream.cli.runs import runs
from slipstream.cli.serve import serve
from slipstream.cli.tasks import tasks
from slipstream.core.errors import SlipstreamError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="slipstream", prog_name="slipstream")
def slipstream() -> None:
    """Run Apache Airflow DAG files from one small process and Postgres."""


for command in (serve, dags, runs, tasks, backfill, backfills, providers):
    slipstream.add_command(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr has it: no name is unprintable
    try:
        slipstream()
    except SlipstreamError as error:
        sys.exit(f"slipstream: {error}")
