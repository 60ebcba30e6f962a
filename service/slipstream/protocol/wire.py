"""What the server, the supervisor and the runner's processes say to each other, and its framing.

A frame is a four-byte length and one message in MessagePack. Paths and the environment travel as
bytes, since they need not be UTF-8.
"""

import errno
from typing import Generic, TypeVar

from msgspec import msgpack

from slipstream.protocol.jobs import Call, Job, Message, Program, Reply, Result

RUNNER_FOLDER = "runner"  # below the home, and private to its user
SOCKET_NAME = "socket"
LOCK_NAME = "lock"  # which the supervisor holds for as long as it lives
THREAD_SECONDS = 5  # how long a process waits for the threads that its task has left
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)  # a supervisor that cannot start for these exits with their number


class Hide(Message, frozen=True, kw_only=True):
    """Secrets to mask, between a process and the supervisor. A process waits for a reply to it."""

    secrets: tuple[str, ...]
    remember: bool = True


# From the server to the supervisor, besides jobs.


class Hello(Message, frozen=True, kw_only=True):
    """Opens a connection, and says how its jobs are to be run."""

    python: bytes
    dags: bytes
    cwd: bytes
    environment: dict[bytes, bytes]
    parallelism: int
    secrets: tuple[str, ...] = ()  # those that any job can see


class Carries(Message, frozen=True, kw_only=True):
    """Goes ahead of a job whose conf holds secrets."""

    job_id: str
    secrets: tuple[str, ...]


class Stop(Message, frozen=True, kw_only=True):
    job_id: str
    reason: str


class StopTasks(Message, frozen=True, kw_only=True):
    """On a connection of its own, which the supervisor closes once their outcomes are committed."""

    reason: str


class Lease(Message, frozen=True, kw_only=True):
    """From a worker: how long tasks may run unless it says more, by the host's monotonic clock."""

    stop_at: float
    kill_at: float


class CallRoll(Message, frozen=True):
    """Asks for a census. After a leader's, task jobs are taken from it alone, and results go to it."""

    leads: bool = True


class Committed(Message, frozen=True, kw_only=True):
    job_id: str


class Answered(Message, frozen=True, kw_only=True):
    serial: int
    reply: Reply
    secrets: tuple[str, ...] = ()  # those in the reply


# From the supervisor to the server.


class Roll(Message, frozen=True, kw_only=True):
    home: str
    supervisor: str
    jobs: frozenset[str]


class Ended(Message, frozen=True, kw_only=True):
    job_id: str
    result: Result
    secrets: tuple[str, ...] = ()  # to be remembered before the result is stored


class Asked(Message, frozen=True, kw_only=True):
    serial: int
    job_id: str
    call: Call
    secrets: tuple[str, ...] = ()  # to be remembered before the call is carried out


class RememberSecrets(Message, frozen=True, kw_only=True):
    """An executor's own call, ahead of a job's call or outcome, so that what those store stays masked."""

    secrets: tuple[str, ...]


AnyCall = Call | RememberSecrets


# From the supervisor to a process, besides a job.


class Warm(Message, frozen=True, kw_only=True):
    """Become a parent that holds these modules, and has executed this plain program."""

    preload: tuple[str, ...]
    program: Program | None


class ImportAhead(Message, frozen=True, kw_only=True):
    """To a warm parent: modules that one of its tasks has had to import."""

    modules: tuple[str, ...]


class Fork(Message, frozen=True, kw_only=True):
    spare: bool  # no job is waiting for it
    spawns: bool = False  # the child is to start a new interpreter


class Dismiss(Message, frozen=True):
    """To a process that has stayed: no further task will come."""


# From a process to the supervisor, besides calls.


class Forked(Message, frozen=True, kw_only=True):
    """Comes with two descriptors: the child's socket and its output."""

    pid: int


class Exited(Message, frozen=True, kw_only=True):
    pid: int
    code: int  # negative for a signal
    peak_memory: int  # in bytes


class Dial(Message, frozen=True):
    """Comes with a descriptor: a new socket, for one call or one long message."""


class Deadline(Message, frozen=True, kw_only=True):
    seconds: float


class Leaving(Message, frozen=True, kw_only=True):
    """A task has called its callbacks, and now waits for its threads. It may overtake a long report."""

    was_interrupted: bool


class Outdated(Message, frozen=True, kw_only=True):
    """The process has not begun its task, because what it inherited could give a wrong result."""

    reason: str
    is_stale: bool = False  # and so is its parent, for every job


class CannotPreload(Message, frozen=True, kw_only=True):
    """From a parent, before it exits: the import failed, or left something that children must not share."""

    module: str


class Report(Message, frozen=True, kw_only=True):
    result: Result
    callbacks_follow: bool = False
    spent: bool = False  # the process has no descendants, and will do nothing but exit
    stays: bool = False  # it has no descendants, and waits for another task
    imported: tuple[str, ...] = ()  # what its parent could have imported ahead


FromServer = Hello | Carries | Job | Stop | StopTasks | Lease | CallRoll | Committed | Answered
ToServer = Roll | Ended | Asked
ToProcess = Job | Warm | ImportAhead | Fork | Dismiss | Hide | Reply
FromProcess = Forked | Exited | Dial | Deadline | Leaving | Outdated | CannotPreload | Report | Hide | Call

M = TypeVar("M")

FROM_SERVER: "msgpack.Decoder[FromServer]" = msgpack.Decoder(FromServer)
TO_SERVER: "msgpack.Decoder[ToServer]" = msgpack.Decoder(ToServer)
TO_PROCESS: "msgpack.Decoder[ToProcess]" = msgpack.Decoder(ToProcess)
FROM_PROCESS: "msgpack.Decoder[FromProcess]" = msgpack.Decoder(FromProcess)

_HEADER = 4


def frame(message: Message) -> bytes:
    body = msgpack.encode(message)
    return len(body).to_bytes(_HEADER) + body


class Frames(Generic[M]):
    """Turns a stream of bytes back into messages."""

    def __init__(self, decoder: "msgpack.Decoder[M]") -> None:
        self._decoder = decoder
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def clear(self) -> None:
        self._buffer.clear()

    def take(self) -> M | None:
        """The next message, if all of it has arrived."""
        end = _HEADER + int.from_bytes(self._buffer[:_HEADER])
        if len(self._buffer) < end:
            return None
        body = self._buffer[_HEADER:end]
        del self._buffer[:end]
        return self._decoder.decode(body)
