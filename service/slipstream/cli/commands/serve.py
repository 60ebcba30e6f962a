"""`slipstream serve`: its settings, and what has to be in place before the server can run."""

import contextlib
import os
import socket
from collections.abc import Callable
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Any

import click

from slipstream.cli.support import options
from slipstream.cli.support.options import Loading, setting
from slipstream.common.errors import SlipstreamError
from slipstream.core.origins import read_origin


def _read_executors(context: click.Context, option: click.Parameter, text: str) -> list[str]:
    choice = click.Choice(["local", "sequential", "celery", "kubernetes"])
    return [choice.convert(name.strip(), option, context) for name in text.split(",")]


def _read_networks(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> tuple[IPv4Network | IPv6Network, ...]:
    try:
        return tuple(ip_network(each, strict=False) for each in (text or "").replace(",", " ").split())
    except ValueError as error:
        raise click.BadParameter(f"{error}; write it like 127.0.0.1,10.0.0.0/8") from None


def _read_origins(_context: click.Context, _option: click.Parameter, text: str | None) -> frozenset[str]:
    try:
        return frozenset(map(read_origin, (text or "").replace(",", " ").split()))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _keeping(flag: str, meaning: str) -> Callable[[options.F], options.F]:
    return setting(flag, type=click.IntRange(1, 36_500), show_default="for ever", help=meaning)


@click.command()
@options.dags
@options.home
@setting("--host", default="127.0.0.1", help="The address to listen on.")
@setting("--port", type=click.IntRange(0, 65535), default=8080, help="The port to listen on.")
@setting(
    "--base-url",
    callback=options.check_url,
    show_default="where it listens",
    help="The URL at which people reach it. It may have a path.",
)
@setting(
    "--trusted-proxies",
    metavar="ADDRESSES",
    callback=_read_networks,
    help="Addresses or networks, with commas between, whose X-Forwarded-* headers are believed.",
)
@setting(
    "--cors-origins",
    metavar="ORIGINS",
    callback=_read_origins,
    help="Origins, with commas between, whose pages may call the API with a token.",
)
@options.parallelism
@setting(
    "--executor",
    default="local",
    callback=_read_executors,
    metavar="NAMES",
    help="local, sequential (a pool of one), celery or kubernetes. Of several, the first is the default.",
)
@setting("--broker-url", help="For Celery: of Redis or RabbitMQ.")
@setting("--worker-token", callback=options.check_token, help="For Celery: the secret that admits workers.")
@setting("--server-url", callback=options.check_url, help="For Kubernetes: where Pods reach the server.")
@setting("--pod-template", type=click.Path(path_type=Path), help="For Kubernetes: a Pod, in YAML.")
@setting("--max-pods", type=click.IntRange(1), default=64, help="For Kubernetes: how many at once.")
@setting(
    "--lease-seconds",
    type=click.FloatRange(3),
    default=60,
    help="After how long a silent worker's tasks count as lost.",
)
@setting("--database-url", help="A PostgreSQL URL. Without one, a private cluster is kept in the home.")
@setting("--admin-password", help="Without one, a password is generated at the first start.")
@setting(
    "--secret-key",
    help="Encrypts variables, connections and stored files. Without one, a key is generated in the home.",
)
@click.option(
    "--forget-unreadable-secrets",
    is_flag=True,
    help="After the key has been lost: delete the variables, connections and files that it encrypted. "
    "Tasks that wait then fail.",
)
@options.loading
@setting(
    "--use-job-schedule",
    "AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE",
    type=bool,
    default=True,
    help="false stops all scheduled runs.",
)
@setting(
    "--grace-seconds", type=click.FloatRange(0), default=5, help="How long a stop waits for running tasks."
)
@_keeping("--keep-runs-days", "Delete runs, with their logs, this long after they ended.")
@_keeping("--keep-logs-days", "Delete tasks' logs this long after they were written.")
@_keeping("--keep-events-days", "Delete events, which are also the audit log, at this age.")
def serve(
    *,
    dags: Path,
    home: Path,
    host: str,
    port: int,
    base_url: str | None,
    parallelism: int,
    executor: list[str],
    broker_url: str | None,
    worker_token: str | None,
    server_url: str | None,
    pod_template: Path | None,
    max_pods: int,
    lease_seconds: float,
    database_url: str | None,
    admin_password: str | None,
    secret_key: str | None,
    forget_unreadable_secrets: bool,
    loading: Loading,
    **as_given: Any,
) -> None:
    """Run the scheduler and the API."""
    import uvloop
    from msgspec.structs import replace

    from slipstream.core.settings import Remote
    from slipstream.core.slot_groups import executor_named
    from slipstream.server import keys, service
    from slipstream.store.cluster.private import data_folder, private_cluster

    settings = loading.settings(
        dags=dags,
        home=home.expanduser().absolute(),
        parallelism=1 if "sequential" in executor else parallelism,
        executors=tuple(dict.fromkeys(map(executor_named, executor))),
        **as_given,
    )
    _make_folder(settings.home, "home", mode=0o700)
    if not os.access(settings.home, os.W_OK | os.X_OK):
        raise SlipstreamError(f"the home {settings.home} is not writable by user id {os.geteuid()}")
    for private in ("logs", "code"):  # the home may have been made by somebody else
        _make_folder(settings.home / private, "folder", mode=0o700)
    with contextlib.suppress(PermissionError):  # in another user's folder, each copy's own mode protects it
        (settings.home / "code").chmod(0o700)
    _make_folder(settings.dags, "DAG folder", mode=0o777)
    key = keys.Key(secret_key, settings.home, forget_unreadable_secrets)
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        base_url = (base_url or service.url_of(listener)).rstrip("/")
        shared, secrets = loading.process_environment.for_workers(base_url)
        remote = Remote(
            lease_seconds=lease_seconds,
            server_url=server_url or "",
            worker_token=worker_token,
            broker_url=broker_url,
            pod_template=pod_template,
            max_pods=max_pods,
            environment=shared,
            secrets=secrets,
        )
        settings = replace(settings, base_url=base_url, remote=remote)
        stack.enter_context(service.stop_signals_as_interrupts())
        url = database_url or stack.enter_context(private_cluster(settings.home))
        data = None if database_url else data_folder(settings.home)
        uvloop.run(
            service.run_until_signalled(
                settings, listener, url, admin_password, key, loading.process_environment, data
            )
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
