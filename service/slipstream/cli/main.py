"""The `slipstream` command. Each subcommand imports what it needs only when it runs."""

import sys

import click

from slipstream.cli.serve import serve
from slipstream.core.errors import SlipstreamError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="slipstream", prog_name="slipstream")
def slipstream() -> None:
    """Run Apache Airflow DAG files from one small process and Postgres."""


slipstream.add_command(serve)


def main() -> None:
    try:
        slipstream()
    except SlipstreamError as error:
        sys.exit(f"slipstream: {error}")
