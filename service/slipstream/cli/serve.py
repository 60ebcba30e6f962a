"""`slipstream serve`: its settings, and what has to be in place before the server can run."""

import contextlib
import os
import socket
from pathlib import Path
from typing import Any

import click

from slipstream.cli import options
from slipstream.cli.options import FOLDER, setting
from slipstream.core.errors import SlipstreamError

_SECRETS = ("SLIPSTREAM_DATABASE_URL", "SLIPSTREAM_ADMIN_PASSWORD")


@click.command()
@setting("--dags", type=FOLDER, default="dags", help="The folder of DAG files.")
@options.home
@setting("--host", default="127.0.0.1", help="The address to listen on.")
@setting("--port", type=click.IntRange(0, 65535), default=8080, help="The port to listen on.")
@setting(
    "--parallelism", type=click.IntRange(1), show_default="4 per CPU", help="How many tasks may run at once."
)
@setting(
    "--executor",
    type=click.Choice(["local", "sequential"]),
    default="local",
    help="sequential is a pool of one.",
)
@setting("--database-url", help="A PostgreSQL URL. Without one, a private cluster is kept in the home.")
@setting("--admin-password", help="Without one, a password is generated at the first start.")
@setting(
    "--dialect",
    type=click.Choice(["airflow2", "airflow3"]),
    help="For DAG files that show no Airflow version.",
)
@setting(
    "--use-job-schedule",
    "AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE",
    type=bool,
    default=True,
    help="false stops all scheduled runs.",
)
@setting(
    "--catchup-by-default",
    "AIRFLOW__SCHEDULER__CATCHUP_BY_DEFAULT",
    type=bool,
    help="For Airflow DAGs that leave catchup out. By default their dialect decides.",
)
@setting(
    "--create-cron-data-intervals",
    "AIRFLOW__SCHEDULER__CREATE_CRON_DATA_INTERVALS",
    type=bool,
    help="Whether a run covers the period that has just ended. By default the dialect decides.",
)
@setting(
    "--parse-seconds",
    "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT",
    type=click.FloatRange(0, min_open=True),
    default=30,
    help="How long a DAG file may take to load.",
)
@setting(
    "--grace-seconds", type=click.FloatRange(0), default=8, help="How long a stop waits for running tasks."
)
def serve(
    *,
    dags: Path,
    home: Path,
    host: str,
    port: int,
    parallelism: int | None,
    executor: str,
    database_url: str | None,
    admin_password: str | None,
    dialect: str | None,
    **as_given: Any,
) -> None:
    """Run the scheduler and the API."""
    import uvloop

    from slipstream.cli import server
    from slipstream.core.dialects import Dialect
    from slipstream.core.settings import Settings
    from slipstream.store import cluster

    settings = Settings(
        dags=dags.expanduser().absolute(),
        home=home.expanduser().absolute(),
        parallelism=1 if executor == "sequential" else parallelism or 4 * (os.cpu_count() or 1),
        dialect=Dialect(dialect) if dialect else None,
        **as_given,
    )
    _make_folder(settings.home, "home", mode=0o700)
    if not os.access(settings.home, os.W_OK | os.X_OK):
        raise SlipstreamError(f"the home {settings.home} is not writable by user id {os.geteuid()}")
    for private in ("logs", "code"):  # the home may have been made by somebody else
        _make_folder(settings.home / private, "folder", mode=0o700)
    _make_folder(settings.dags, "DAG folder", mode=0o777)
    environment = {name: value for name, value in os.environ.items() if name not in _SECRETS}
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        stack.enter_context(server.stop_signals_as_interrupts())
        url = database_url or stack.enter_context(cluster.private_cluster(settings.home))
        data = None if database_url else cluster.data_folder(settings.home)
        uvloop.run(server.run_until_signalled(settings, listener, url, admin_password, environment, data))


def _make_folder(path: Path, what: str, *, mode: int) -> None:
    try:
        path.mkdir(mode, parents=True, exist_ok=True)
    except OSError as error:
        raise SlipstreamError(f"cannot make the {what} {path}: {error.strerror}") from error


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024
        )
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0].lower()
        raise SlipstreamError(f"cannot listen on {host}:{port}: {cause}; change --port or --host") from error
