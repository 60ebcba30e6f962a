"""The engine that `dag.test()` starts. Its argument is the descriptor of its connection to the caller."""

import contextlib
import socket
import sys
from typing import Any

import click

from slipstream.common.errors import SlipstreamError
from slipstream.devtools.local_run.command import engine_options
from slipstream.devtools.local_run.host import Host
from slipstream.devtools.local_run.session import LocalRun, conduct
from slipstream.protocol.local_runs import Refusal, Say


@click.command()
@engine_options
@click.pass_obj
def engine(host: Host, /, **settings: Any) -> None:
    report = conduct(
        LocalRun(host.request(), say=lambda line: host.send(Say(line=line)), host=host, **settings)
    )

    from slipstream.devtools.local_run.reporter import summary

    for line in summary(report):
        host.send(Say(line=line))
    host.send_last(report)


def main(descriptor: str) -> None:
    with socket.socket(fileno=int(descriptor)) as line, contextlib.suppress(ConnectionError):
        line.set_inheritable(False)
        host = Host(line)
        try:
            engine([], obj=host, standalone_mode=False)
        except SlipstreamError as error:
            host.send_last(Refusal(cause=str(error)))
        except click.ClickException as error:  # a setting in the environment
            host.send_last(Refusal(cause=error.format_message()))


if __name__ == "__main__":
    main(sys.argv[1])
