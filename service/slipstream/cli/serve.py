"""`slipstream serve`: its settings, and what has to be in place before the server can run."""

import contextlib
import os
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from slipstream.cli import options
from slipstream.cli.options import FOLDER, setting
from slipstream.core.errors import SlipstreamError

if TYPE_CHECKING:
    from slipstream.cli.environment import Surroundings


def _read_airflow_config(
    _context: click.Context, _option: click.Parameter, path: Path | None
) -> "Surroundings":
    """Ahead of the other settings, since it adds to the variables that they are read from."""
    from slipstream.cli.environment import Surroundings

    return Surroundings(path)


@click.command()
@setting("--dags", type=FOLDER, default="dags", help="The folder of DAG files.")
@setting(
    "--plugins",
    "AIRFLOW__CORE__PLUGINS_FOLDER",
    type=FOLDER,
    show_default="plugins, beside the DAG folder or in AIRFLOW_HOME",
    help="A folder of modules that DAG files can import.",
)
@options.home
@setting("--host", default="127.0.0.1", help="The address to listen on.")
@setting("--port", type=click.IntRange(0, 65535), default=8080, help="The port to listen on.")
@setting("--base-url", show_default="where it listens", help="The URL at which people reach it, for links.")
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
    "--secret-key", help="Encrypts variables and connections. Without one, a key is generated in the home."
)
@click.option(
    "--forget-unreadable-secrets",
    is_flag=True,
    help="After the key has been lost: delete the variables and connections that were encrypted with it.",
)
@setting(
    "--airflow-config",
    "AIRFLOW_CONFIG",
    type=click.Path(dir_okay=False, path_type=Path),
    is_eager=True,
    callback=_read_airflow_config,
    show_default="airflow.cfg in AIRFLOW_HOME",
    help="A team's airflow.cfg.",
)
@setting(
    "--ignore-syntax",
    "AIRFLOW__CORE__DAG_IGNORE_FILE_SYNTAX",
    type=click.Choice(["regexp", "glob"]),
    help="Of .airflowignore files. By default each file's own lines decide.",
)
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
    plugins: Path | None,
    home: Path,
    host: str,
    port: int,
    base_url: str | None,
    parallelism: int | None,
    executor: str,
    database_url: str | None,
    admin_password: str | None,
    secret_key: str | None,
    forget_unreadable_secrets: bool,
    airflow_config: "Surroundings",
    dialect: str | None,
    **as_given: Any,
) -> None:
    """Run the scheduler and the API."""
    import uvloop
    from msgspec.structs import replace

    from slipstream.cli import environment, keys, server
    from slipstream.core.dialects import Dialect
    from slipstream.core.settings import Settings
    from slipstream.store import cluster

    settings = Settings(
        dags=dags.expanduser().absolute(),
        plugins=environment.plugins_folder(plugins, dags),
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
    key = keys.Key(secret_key, settings.home, forget_unreadable_secrets)
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        settings = replace(settings, base_url=(base_url or server.url_of(listener)).rstrip("/"))
        stack.enter_context(server.stop_signals_as_interrupts())
        url = database_url or stack.enter_context(cluster.private_cluster(settings.home))
        data = None if database_url else cluster.data_folder(settings.home)
        uvloop.run(
            server.run_until_signalled(settings, listener, url, admin_password, key, airflow_config, data)
        )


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
