"""The messages between the server, the supervisor and the runner's processes, and their framing.

A frame is a four-byte length and one message in MessagePack. Paths and the environment travel as
bytes, since they need not be UTF-8.
"""

import errno
from typing import Generic, TypeVar

from msgspec import msgpack

from slipstream.protocol.calls import Call, Reply
from slipstream.protocol.jobs import Job, Message, Program, Result

RUNNER_FOLDER = "runner"  # below the home, and private to its user
SOCKET_NAME = "socket"
LOCK_NAME = "lock"  # which the supervisor holds for as long as it lives
THREAD_SECONDS = 5  # how long a process waits for the threads that its task has left
# A supervisor that cannot start because of one of these errors exits with its number.
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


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
    """Sent before a job whose conf holds secrets, to list them."""

    job_id: str
    secrets: tuple[str, ...]


class Stop(Message, frozen=True, kw_only=True):
    job_id: str
    reason: str


class StopTasks(Message, frozen=True, kw_only=True):
    """Stops all running tasks.

    It is sent on a connection of its own, which the supervisor closes once their outcomes are committed.
    """

    reason: str


class Lease(Message, frozen=True, kw_only=True):
    """From a worker: until when tasks may run unless the lease is renewed, by the host's monotonic clock."""

    stop_at: float
    kill_at: float


class CallRoll(Message, frozen=True):
    """Asks for a supervisor snapshot.

    After a leader has asked, the supervisor accepts task jobs only from that server and sends results to it,
    which fences off old leaders.
    """

    leads: bool = True


class Committed(Message, frozen=True, kw_only=True):
    job_id: str


class Answered(Message, frozen=True, kw_only=True):
    serial: int
    reply: Reply
    secrets: tuple[str, ...] = ()  # those in the reply


# From the supervisor to the server.


class Roll(Message, frozen=True, kw_only=True):
    """A supervisor snapshot: the attempts that are running, or whose outcomes are not yet committed."""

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
    """Sent by an executor before a job's call or outcome, so that the secrets in those stay masked."""

    secrets: tuple[str, ...]


AnyCall = Call | RememberSecrets


# From the supervisor to a process, besides a job.


class Warm(Message, frozen=True, kw_only=True):
    """Become a fork server that has imported these modules, and has executed this cacheable file."""

    preload: tuple[str, ...]
    program: Program | None


class ImportAhead(Message, frozen=True, kw_only=True):
    """To a warm fork server: modules that one of its tasks has had to import."""

    modules: tuple[str, ...]


class Fork(Message, frozen=True, kw_only=True):
    spare: bool  # no job is waiting for it
    spawns: bool = False  # the child is to start a new interpreter


class Dismiss(Message, frozen=True):
    """To an idle process: no further task will come, so it should exit."""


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


class Detached(Message, frozen=True):
    """After `AskToDetach`: the process is now only the parent of what its task has left running.

    The supervisor answers with one byte, which comes with a descriptor: the process's output.
    """


class Outdated(Message, frozen=True, kw_only=True):
    """The process has not begun its task, because what it inherited could give a wrong result."""

    reason: str
    is_stale: bool = False  # its fork server is out of date too, for every job


class CannotPreload(Message, frozen=True, kw_only=True):
    """From a fork server, before it exits: the import failed, or left state that children must not share."""

    module: str


class Report(Message, frozen=True, kw_only=True):
    result: Result
    callbacks_follow: bool = False
    spent: bool = False  # the process has no descendants and exits at once, so the job can end now
    stays: bool = False  # the process has no descendants, and waits for another task
    imported: tuple[str, ...] = ()  # modules that its fork server could have preloaded


FromServer = Hello | Carries | Job | Stop | StopTasks | Lease | CallRoll | Committed | Answered
ToServer = Roll | Ended | Asked
ToProcess = Job | Warm | ImportAhead | Fork | Dismiss | Hide | Reply
FromProcess = (
    Forked | Exited | Dial | Deadline | Leaving | Detached | Outdated | CannotPreload | Report | Hide | Call
)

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
