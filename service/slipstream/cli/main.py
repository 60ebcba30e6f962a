"""The `slipstream` command."""

import io
import sys

import click

from slipstream.cli.lazy import LazyGroup, Listed
from slipstream.core.errors import SlipstreamError, first_of

COMMANDS = [
    Listed("answer", "answer", "Answer a task that waits for a person."),
    Listed("assets", "assets", "List assets, and run the DAGs that make them."),
    Listed("backfill", "backfills", "Run a DAG for a range of past dates."),
    Listed("backfills", "backfills", "List, watch, pause or cancel backfills."),
    Listed("check", "check", "Load DAG files, and report what will go wrong."),
    Listed("completion", "completion", "Print the script that completes commands in a shell."),
    Listed("connections", "connections", "Add, test, import and export connections."),
    Listed("dags", "dags", "List, trigger and pause DAGs, and see their runs."),
    Listed("db", "db", "Clean, back up and restore the database."),
    Listed("pools", "pools", "Set, import and export pools."),
    Listed("providers", "providers", "Manage Apache's provider packages."),
    Listed("python", "python", "Run Python, with `import airflow` answered by Slipstream."),
    Listed("run", "trial.run", "Run a DAG once, with no server set up."),
    Listed("runs", "runs", "Rerun, mark or cancel a whole run."),
    Listed("serve", "serve", "Run the scheduler and the API."),
    Listed("tasks", "tasks", "See tasks' states and logs, rerun them, or mark them."),
    Listed("tokens", "tokens", "Make, list and revoke API tokens."),
    Listed("users", "users", "Manage who may log in, and their roles."),
    Listed("variables", "variables", "Read, set, import and export variables."),
    Listed("version", "version", "Print Slipstream's version."),
    Listed("why", "why", "Say why something is not running, and what would free it."),
    Listed("worker", "worker", "Run tasks for a server that uses Celery."),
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
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr has it: no name is unprintable
    try:
        slipstream()
    except SlipstreamError as error:
        sys.exit(f"slipstream: {error}")
    except ExceptionGroup as group:  # from one of a server's parts
        if group.split(SlipstreamError)[1]:
            raise
        sys.exit(f"slipstream: {first_of(group)}")
