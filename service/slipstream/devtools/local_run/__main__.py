"""The scheduler process that `dag.test()` starts.

Its argument is the file descriptor of its connection to the caller.
"""

import contextlib
import socket
import sys
from typing import Any

import click

from slipstream.common.errors import SlipstreamError
from slipstream.devtools.local_run.caller_connection import Host
from slipstream.devtools.local_run.command import engine_options
from slipstream.devtools.local_run.inputs import LocalRun
from slipstream.devtools.local_run.temporary_home import run_locally
from slipstream.protocol.local_runs import Refusal, Say


@click.command()
@engine_options
@click.pass_obj
def engine(host: Host, /, **settings: Any) -> None:
    report = run_locally(
        LocalRun(host.request(), say=lambda line: host.send(Say(line=line)), host=host, **settings)
    )

    from slipstream.devtools.local_run.reporter import summary

    for line in summary(report):
        host.send(Say(line=line))
    host.send_last(report)


def main(descriptor: str) -> None:
    with socket.socket(fileno=int(descriptor)) as connection, contextlib.suppress(ConnectionError):
        connection.set_inheritable(False)
        host = Host(connection)
        try:
            engine([], obj=host, standalone_mode=False)
        except SlipstreamError as error:
            host.send_last(Refusal(cause=str(error)))
        except click.ClickException as error:  # an environment variable holds an invalid setting
            host.send_last(Refusal(cause=error.format_message()))


if __name__ == "__main__":
    main(sys.argv[1])
