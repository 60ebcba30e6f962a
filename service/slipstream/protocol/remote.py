"""The messages between a worker and a server: one request and one answer, in MessagePack, over HTTP.

Any server can answer, and any request may be repeated.
"""

from typing import Annotated

from msgspec import Meta, Struct

from slipstream.common.host import Host
from slipstream.common.ids import JOB_ID_PATTERN
from slipstream.protocol.calls import Reply
from slipstream.protocol.jobs import Message, Outcome, TaskJob
from slipstream.protocol.wire import AnyCall

PATH = "/worker"
MEDIA_TYPE = "application/msgpack"

# Fractions of a lease's duration, counted from when the worker asks for it. The server waits for the whole
# duration.
RENEW_AFTER = 1 / 6
STOP_AFTER = 4 / 6
KILL_AFTER = 5 / 6


class Greet(Message, frozen=True):
    pass


class WorkerConfig(Struct, frozen=True, kw_only=True):
    lease_seconds: float
    environment: dict[bytes, bytes]  # the server's Airflow settings, for tasks
    secrets: list[str]  # the secrets among those settings


class Request(Message, frozen=True, kw_only=True):
    worker: str  # stays the same for one home on one host


class Renew(Request, frozen=True, kw_only=True):
    name: str
    queues: tuple[str, ...]
    slots: int
    is_draining: bool
    stopping: frozenset[str]  # the attempts that the worker already knows it must stop
    waits: bool  # the server may delay its answer until there is another attempt to stop


class Owned(Struct, frozen=True, array_like=True):
    supervisor: str
    stop: str | None  # the reason, if the attempt is to be stopped


class Renewal(Struct, frozen=True, kw_only=True):
    attempts: dict[str, Owned]  # all of the worker's live attempts
    worker_config: bytes  # a digest of the `WorkerConfig`; when it changes, the worker sends `Greet` again


class Leave(Request, frozen=True, kw_only=True):
    pass


class OfAttempt(Request, frozen=True, kw_only=True):
    attempt: Annotated[str, Meta(pattern=JOB_ID_PATTERN)]


class Claim(OfAttempt, frozen=True, kw_only=True):
    """Claims an attempt. The answer is None if another worker has it, or it is no longer wanted."""

    supervisor: str
    host: Host | None = None


class Grant(Struct, frozen=True):
    job: TaskJob
    secrets: list[str]  # the secrets in the run's conf


class Ask(OfAttempt, frozen=True, kw_only=True):
    call: AnyCall


class Told(Struct, frozen=True):
    reply: Reply
    secrets: list[str]


class FetchFiles(OfAttempt, frozen=True, kw_only=True):
    """The answer has contents by digest: as many as fit, and none if they cannot be had."""

    digests: list[str]


class Log(OfAttempt, frozen=True, kw_only=True):
    """Uploads a part of a log.

    The answer is how many bytes of the log the server has, or None if the server cannot store any now.
    """

    offset: int
    data: bytes


class Finish(Log, frozen=True, kw_only=True):
    """Reports an outcome, with the end of the log. It is answered once the outcome is committed.

    But a server that has less of the log than `offset` commits nothing, and the worker sends what it lacks.
    """

    outcome: Outcome
    seconds_ago: float  # a worker's clock may differ from the server's


FromWorker = Greet | Renew | Leave | Claim | Ask | FetchFiles | Log | Finish
