"""`slipstream worker`."""

from pathlib import Path
from uuid import UUID

import click

from slipstream.cli.support import options
from slipstream.cli.support.options import setting
from slipstream.common.errors import SlipstreamError
from slipstream.common.host import this_host

_NAME_LENGTH = 255


def _check_name(_context: click.Context, _option: click.Parameter, name: str) -> str:
    if not (name.strip() and name.isprintable() and len(name) <= _NAME_LENGTH):
        raise click.BadParameter(f"it needs 1 to {_NAME_LENGTH} printable characters")
    return name.strip()


@click.command()
@setting(
    "--name",
    default=lambda: this_host().hostname,
    show_default="the host's name",
    callback=_check_name,
    help="What the list of workers, and each try that it runs, call it.",
)
@setting(
    "--home",
    type=options.FOLDER,
    default="~/.slipstream/worker",
    help="A folder of this worker's own, for code and for logs on their way.",
)
@options.parallelism
@options.start_method
@setting("--queues", default="default", help="The queues that it serves, with commas between.")
@setting("--server-url", required=True, callback=options.check_url, help="Where it reaches the server.")
@setting("--worker-token", required=True, callback=options.check_token, help="The same as the server's.")
@setting("--broker-url", help="Of Redis or RabbitMQ, as Celery writes it.")
@click.option("--attempt", type=click.UUID, help="Run this one attempt and exit, as a Pod does.")
def worker(
    *,
    name: str,
    home: Path,
    parallelism: int,
    start_method: str | None,
    queues: str,
    server_url: str,
    worker_token: str,
    broker_url: str | None,
    attempt: UUID | None,
) -> None:
    """Run tasks for a server that uses Celery."""
    import uvloop

    from slipstream.core.settings import Remote
    from slipstream.executors.remote_executor import lacking
    from slipstream.server.environment import ProcessEnvironment
    from slipstream.server.worker import own_home, work
    from slipstream.worker.relay import WorkerSettings

    served = () if attempt else tuple(dict.fromkeys(filter(None, map(str.strip, queues.split(",")))))
    if not attempt and (lack := lacking("celery", Remote(broker_url=broker_url, worker_token=worker_token))):
        raise SlipstreamError(lack)
    if not (attempt or served):
        raise click.BadParameter("name at least one", param_hint="--queues")
    process_environment = ProcessEnvironment(None)
    process_environment.start_method = start_method
    settings = WorkerSettings(
        name=name,
        home=home.expanduser().absolute(),
        slots=1 if attempt else parallelism,
        queues=served,
        environment=process_environment.inherited(),
        secrets=process_environment.secrets,
    )
    with own_home(settings.home):
        uvloop.run(
            work(settings, server_url, worker_token, broker_url or "", str(attempt) if attempt else None)
        )
