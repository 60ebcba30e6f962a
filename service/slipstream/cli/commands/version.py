"""`slipstream version`."""

from importlib import metadata

import click


@click.command()
def version() -> None:
    """Print Slipstream's version."""
    click.echo(metadata.version("slipstream"))
