"""The `slipstream` command."""

import io
import sys

import click

from slipstream.cli.support.lazy import LazyGroup, Listed
from slipstream.common.errors import SlipstreamError, first_of

COMMANDS = [
    Listed("answer", "cli.commands.answer", "Answer a task that waits for a person."),
    Listed("assets", "cli.commands.assets", "List assets, and run the DAGs that make them."),
    Listed("backfill", "cli.commands.backfills", "Run a DAG for a range of past dates."),
    Listed("backfills", "cli.commands.backfills", "List, watch, pause or cancel backfills."),
    Listed("check", "devtools.check", "Load DAG files, and report what will go wrong."),
    Listed("completion", "cli.commands.completion", "Print the script that completes commands in a shell."),
    Listed("connections", "cli.commands.connections", "Add, test, import and export connections."),
    Listed("dags", "cli.commands.dags", "List, trigger and pause DAGs, and see their runs."),
    Listed("db", "cli.commands.db", "Clean, back up and restore the database."),
    Listed("pools", "cli.commands.pools", "Set, import and export pools."),
    Listed("providers", "cli.commands.providers", "Manage Apache's provider packages."),
    Listed("python", "cli.commands.python", "Run Python, with `import airflow` answered by Slipstream."),
    Listed("run", "devtools.local_run.run", "Run a DAG once, with no server set up."),
    Listed("runs", "cli.commands.runs", "Rerun, mark or cancel a whole run, or see its callbacks."),
    Listed("serve", "cli.commands.serve", "Run the scheduler and the API."),
    Listed("tasks", "cli.commands.tasks", "See tasks' states and logs, rerun them, or mark them."),
    Listed("tokens", "cli.commands.tokens", "Make, list and revoke API tokens."),
    Listed("users", "cli.commands.users", "Manage who may log in, and their roles."),
    Listed("variables", "cli.commands.variables", "Read, set, import and export variables."),
    Listed("version", "cli.commands.version", "Print Slipstream's version."),
    Listed("webhooks", "cli.commands.webhooks", "Have the ends of runs posted to other programs."),
    Listed("why", "cli.commands.why", "Say why something is not running, and what would free it."),
    Listed("worker", "cli.commands.worker", "Run tasks for a server that uses Celery."),
]


@click.group(
    cls=LazyGroup,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="slipstream", prog_name="slipstream")
def slipstream() -> None:
    """Run Apache Airflow DAG files from one small process and Postgres."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as for stderr, so that any name can be printed
    try:
        slipstream()
    except SlipstreamError as error:
        sys.exit(f"slipstream: {error}")
    except ExceptionGroup as group:  # raised by one of the server's task groups
        if group.split(SlipstreamError)[1]:
            raise
        sys.exit(f"slipstream: {first_of(group)}")
