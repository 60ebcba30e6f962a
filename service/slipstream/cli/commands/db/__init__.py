"""`slipstream db`: cleaning, backing up and restoring the database."""

import click

from slipstream.cli.support.lazy import LazyGroup, Listed

COMMANDS = [
    Listed("backup", "cli.commands.db.backup", "Write the database to a file."),
    Listed("clean", "cli.commands.db.clean", "Delete old runs, logs, events and code versions."),
    Listed("restore", "cli.commands.db.backup", "Read a backup into an empty installation."),
]


@click.group(cls=LazyGroup, commands=COMMANDS)
def db() -> None:
    """Clean, back up and restore the database."""
