"""`slipstream worker`."""

from pathlib import Path
from uuid import UUID

import click

from slipstream.cli import options
from slipstream.cli.options import setting
from slipstream.core.errors import SlipstreamError


@click.command()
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

    from slipstream.cli import working
    from slipstream.cli.environment import Surroundings
    from slipstream.core.settings import Remote
    from slipstream.executors.couriers import lacking
    from slipstream.worker.relay import Post

    served = () if attempt else tuple(dict.fromkeys(filter(None, map(str.strip, queues.split(",")))))
    if not attempt and (lack := lacking("celery", Remote(broker_url=broker_url, worker_token=worker_token))):
        raise SlipstreamError(lack)
    if not (attempt or served):
        raise click.BadParameter("name at least one", param_hint="--queues")
    surroundings = Surroundings(None)
    surroundings.start_method = start_method
    post = Post(
        home=home.expanduser().absolute(),
        slots=1 if attempt else parallelism,
        queues=served,
        environment=surroundings.inherited(),
        secrets=surroundings.secrets,
    )
    with working.own_home(post.home):
        uvloop.run(
            working.work(post, server_url, worker_token, broker_url or "", str(attempt) if attempt else None)
        )
