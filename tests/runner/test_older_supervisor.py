"""A supervisor from before an upgrade kills a process whose call it cannot read, so none is sent to it."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from slipstream.protocol import wire
from slipstream.protocol.calls import DescribeRun, FindDag, Reply
from slipstream.runner.job.connection import Connection


def answer_calls(link, known_calls):
    """Plays the supervisor until the process closes its socket, and returns what it was sent."""
    received = []
    while descriptors := socket.recv_fds(link, len(wire.frame(wire.Dial())), 1)[1]:
        with socket.socket(fileno=descriptors[0]) as extra:
            frames = wire.Frames(wire.FROM_PROCESS)
            frames.feed(extra.recv(1 << 16))
            received.append(type(frames.take()).__name__)
            extra.sendall(wire.frame(Reply(known_calls=known_calls)))
    return received


@pytest.mark.parametrize("known_calls", [(), ("DescribeRun",)])
def test_a_new_call_is_sent_only_to_a_supervisor_that_knows_it(known_calls):
    ours, theirs = socket.socketpair()
    with theirs, ThreadPoolExecutor(1) as supervisor:
        received = supervisor.submit(answer_calls, theirs, known_calls)
        with ours:
            connection, new = Connection(ours.fileno()), DescribeRun(dag_id="d", run_id="r")
            replies = [connection.call(call) for call in (FindDag(dag_id="d"), new, new)]
        assert received.result() == ["FindDag", "Hide", *known_calls * 2]
    assert replies[0].refused is None
    assert ("does not know the call DescribeRun" in (replies[2].refused or "")) == (not known_calls)
