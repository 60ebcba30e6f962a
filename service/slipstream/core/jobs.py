"""The work that runner processes do, the calls that they make meanwhile, and their results."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from slipstream.core.dialects import Dialect
from slipstream.core.schedules import Plan, Question
from slipstream.core.spec import CallbackKind, DagSpec
from slipstream.core.states import RunState, RunType


class Message(Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True):
    pass


class Program(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a parse found out about executing one DAG file. Paths are relative to the DAG folder."""

    file: str
    sources: dict[str, str]  # the file and the local modules that it imported: path -> digest
    plain: bool = False  # executing it again could give nothing new
    preload: tuple[str, ...] = ()  # installed modules that a warm parent should hold


class Code(Struct, frozen=True):
    """The code that a run is pinned to. Where both have a file, `program.sources` wins."""

    program: Program
    snapshot: str  # the digest of the folder's manifest, a JSON object: path -> digest


class RunInfo(Struct, frozen=True, kw_only=True):
    dag_id: str
    run_id: str
    run_type: RunType
    state: RunState
    dialect: Dialect
    logical_date: datetime | None
    data_interval_start: datetime | None
    data_interval_end: datetime | None
    run_after: datetime
    start_date: datetime | None
    end_date: datetime | None
    conf: str  # JSON, as it was sent


class TryInfo(Struct, frozen=True, kw_only=True):
    task_id: str
    map_index: int
    try_number: int
    max_tries: int  # as in Airflow: a failure is retried while try_number <= max_tries
    start_date: datetime


# Jobs. An id is a UUID that is never used again.


class TaskJob(Message, frozen=True, kw_only=True):
    id: str
    code: Code
    run: RunInfo
    task: TryInfo


class CallbackJob(Message, frozen=True, kw_only=True):
    """A run's callbacks, or those of a task whose own process could not call them."""

    id: str
    code: Code
    run: RunInfo
    task: TryInfo | None
    kind: CallbackKind
    reason: str


class ParseJob(Message, frozen=True, kw_only=True):
    id: str
    file: str
    snapshot: str
    timeout: float


class TimetableJob(Message, frozen=True, kw_only=True):
    id: str
    code: Code
    dag_id: str
    question: Question
    timeout: float


Job = TaskJob | CallbackJob | ParseJob | TimetableJob


# Results.


class Outcome(Message, frozen=True, kw_only=True):
    """How a task or callback job ended."""

    state: Literal["success", "failed", "skipped"]
    error: str | None = None  # a short account, such as "ValueError: bad row"
    final: bool = False  # a failure that is not to be retried
    xcoms: dict[str, str] = {}  # what the task returned, by key, as `core.values` encodes it
    skips: tuple[str, ...] = ()  # downstream tasks that it chose to skip
    callbacks_done: bool = False
    ended_at: datetime | None = None  # set by the supervisor


class Problem(Message, frozen=True, kw_only=True):
    """Why a file could not be parsed, or a timetable gave no answer."""

    cause: str
    file: str | None = None  # where it happened, which may be a local module
    line: int | None = None
    traceback: str = ""


class Parsed(Message, frozen=True, kw_only=True):
    dags: tuple[DagSpec, ...]
    program: Program
    reads: tuple[str, ...] = ()  # other files in the folder that it opened


Result = Outcome | Parsed | Plan | Problem


# Calls from a job to the server. Each waits for its reply, through an outage if need be.


class PushXCom(Message, frozen=True, kw_only=True):
    key: str
    value: str


class PullXComs(Message, frozen=True, kw_only=True):
    """None matches anything."""

    dag_id: str
    run_id: str
    task_ids: tuple[str, ...] | None
    key: str | None
    map_indexes: tuple[int, ...] | None = None
    include_prior_dates: bool = False  # each task instance's value from the newest run that has one


class FindPreviousRun(Message, frozen=True, kw_only=True):
    dag_id: str
    before: datetime  # a logical date
    state: RunState | None = None


class FetchCode(Message, frozen=True, kw_only=True):
    digest: str  # SHA-256, in hex


Call = PushXCom | PullXComs | FindPreviousRun | FetchCode


class XComValue(Struct, frozen=True):
    task_id: str
    map_index: int
    key: str
    value: str


class Reply(Message, frozen=True, kw_only=True):
    """Holds the field that answers the call, or the reason why it was refused."""

    refused: str | None = None
    xcoms: tuple[XComValue, ...] = ()  # newest first
    run: RunInfo | None = None
    content: bytes = b""
