"""Trigger runs, wait for their results, cancel them and follow events, from your own program.

    with Client("http://localhost:8080", token) as client:
        run = client.trigger("hello", conf={"name": "you"})
        print(client.wait(run.dag_id, run.run_id, results=["greet"]).results)

`AsyncClient` has the same methods, to be awaited.
"""

from slipstream.client.clients import AsyncClient, Client
from slipstream.client.errors import (
    ApiError,
    ConflictError,
    EventsLostError,
    NotFoundError,
    RunFailedError,
    UnavailableError,
    WaitTimeoutError,
)
from slipstream.client.events import AsyncEventStream, EventStream
from slipstream.client.models import Ending, Event, FailedTask, Run
from slipstream.common.errors import SlipstreamError

__all__ = [
    "ApiError",
    "AsyncClient",
    "AsyncEventStream",
    "Client",
    "ConflictError",
    "Ending",
    "Event",
    "EventStream",
    "EventsLostError",
    "FailedTask",
    "NotFoundError",
    "Run",
    "RunFailedError",
    "SlipstreamError",
    "UnavailableError",
    "WaitTimeoutError",
]
