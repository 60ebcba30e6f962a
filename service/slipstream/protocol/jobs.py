"""The jobs that runner processes do, and their results."""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from slipstream.core.dag.assets import AssetUpdate
from slipstream.core.dag.dialects import Dialect
from slipstream.core.dag.spec import AlertKind, CallbackKind, DagSpec
from slipstream.core.states import RunState, RunType
from slipstream.core.timetables.schedules import Plan, Question
from slipstream.core.waits import Wait
from slipstream.protocol.diagnostics import Diagnostic


class Message(Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True):
    pass


class Program(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a parse found out about executing one DAG file. Paths are relative to the DAG folder.

    None means not known. A supervisor that has run across an upgrade drops the fields that are new to it.
    """

    file: str
    sources: dict[str, str]  # the file and the local modules that it imported: path -> digest
    # Executing it again could give nothing new. Stored versions know it as "plain".
    cacheable: bool = field(name="plain", default=False)
    # The same, unless a variable or connection that it reads has changed.
    cacheable_given_secrets: bool = field(name="plain_given_settings", default=False)
    # The installed packages, which the two above depend on: see `common.packages.Stamp.changed_at`.
    packages_changed_at: tuple[float, ...] | None = None
    preload: tuple[str, ...] = ()  # installed modules that a warm fork server should import
    changes_import_settings: bool | None = None  # `sys.path`, or a variable that libraries read at import
    # Its fork server may also preload the fork-safe libraries that the tasks import.
    preloads_late_imports: bool = False
    maybe_written: tuple[str, ...] | None = None  # those of `sources` that its tasks may write
    unpacked_in: bytes | None = None  # on a worker: the folder that holds its version's `dags` and `plugins`
    server_folders: tuple[bytes, bytes] = (b"", b"")  # and where the server has those two


class Code(Struct, frozen=True):
    """The code that a run is pinned to. Where both have a file, `program.sources` wins."""

    program: Program
    snapshot: str  # the digest of the snapshot's root; see `core.dag.snapshots`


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
    conf: str  # JSON, as it was sent. In a task's job a large one is left empty: `FindRuns` gives it
    by_task: bool = False  # a task triggered it


class TryInfo(Struct, frozen=True, kw_only=True, omit_defaults=True):
    task_id: str
    map_index: int
    try_number: int
    max_tries: int  # as in Airflow: a failure is retried while try_number <= max_tries
    start_date: datetime
    lengths: dict[str, int] = {}  # of the outputs that it is mapped over, by task id
    count: int | None = None  # how many instances a mapped task has
    resumed: bool = False  # this try was deferred or rescheduled; `FetchResume` tells where it left off
    watching: bool = False  # run its trigger, rather than the task
    shares_process: bool = False  # with other tasks of its run
    execution_timeout: float | None = None


# Jobs. An id is a UUID that is never used again.


class TaskJob(Message, frozen=True, kw_only=True):
    id: str
    code: Code
    run: RunInfo
    task: TryInfo
    log: str | None = None  # the job whose log it adds to, if its try began in another
    # Set by a supervisor that takes `ReportCallbacks`. One that has run across an upgrade does not.
    reports_callbacks: bool = False


class CallbackJob(Message, frozen=True, kw_only=True):
    """A run's callbacks, or those of a task whose own process could not call them."""

    id: str
    code: Code
    run: RunInfo
    task: TryInfo | None
    kind: CallbackKind | AlertKind
    reason: str  # of an alert: the late task's id, or the deadline's place in `DagSpec.deadlines`
    due_at: datetime | None = None  # of an alert
    reports_callbacks: bool = False  # as in `TaskJob`


class ParseJob(Message, frozen=True, kw_only=True):
    id: str
    file: str
    snapshot: str  # if it is empty, files are read from disk
    timeout: float
    inspects: bool = False  # for `slipstream check`: return diagnostics, and prepare nothing for tasks
    source: tuple[str, bytes] | None = None  # the file's digest and content, if the server already has them


class TimetableJob(Message, frozen=True, kw_only=True):
    id: str
    code: Code
    dag_id: str
    question: Question
    timeout: float


class WatchJob(Message, frozen=True, kw_only=True):
    """Runs the watchers of one asset in a DAG's schedule, for as long as the server wants."""

    id: str
    code: Code
    dag_id: str
    key: str


class ConnectionJob(Message, frozen=True, kw_only=True):
    """Tests a connection, which need not be stored."""

    id: str
    conn_id: str
    fields: str  # a JSON object
    timeout: float


# A query job's result goes only to the server that sent the job.
QueryJob = ParseJob | TimetableJob | WatchJob | ConnectionJob
Job = TaskJob | CallbackJob | QueryJob


def file_of(job: QueryJob) -> str | None:
    if isinstance(job, ConnectionJob):
        return None
    return job.file if isinstance(job, ParseJob) else job.code.program.file


# Results.

AnyCallbackKind = Literal["execute", CallbackKind, AlertKind]
CallbackState = Literal["pending", "running", "success", "failed"]


class CallbackResult(Struct, frozen=True, kw_only=True):
    """One function of a set of callbacks, and how far it has come."""

    kind: AnyCallbackKind
    position: int
    name: str
    state: CallbackState = "pending"
    error: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None


class Outcome(Message, frozen=True, kw_only=True):
    """How a task or callback job ended."""

    state: Literal["success", "failed", "skipped", "waiting"]
    error: str | None = None  # a short description, such as "ValueError: bad row"
    final: bool = False  # a failure that is not to be retried
    xcoms: dict[str, str] = {}  # what the task returned, by key, as `common.values` encodes it
    skips: tuple[str, ...] = ()  # downstream tasks that it chose to skip
    items: tuple[str, ...] | None = None  # if tasks are mapped over its output: each element, encoded
    assets: tuple[AssetUpdate, ...] = ()
    wait: Wait | None = None  # when waiting
    resume: str | None = None  # when waiting: what the SDK needs to resume, which is stored encrypted
    rendered: str | None = None  # a JSON object of its template fields, masked and shortened, to show
    map_label: str | None = None  # from map_index_template
    callbacks_done: bool = False
    callbacks: tuple[CallbackResult, ...] = ()  # added by the supervisor
    ended_at: datetime | None = None  # set by the supervisor
    pid: int | None = None  # of the job's process; set by the supervisor


class Problem(Message, frozen=True, kw_only=True):
    """Why a file could not be parsed, or a timetable gave no answer."""

    cause: str
    file: str | None = None  # where it happened, which may be a local module
    line: int | None = None
    traceback: str = ""
    diagnostics: tuple[Diagnostic, ...] = ()  # of a parse that inspects


class Parsed(Message, frozen=True, kw_only=True):
    dags: tuple[DagSpec, ...]
    program: Program
    reads: tuple[str, ...] = ()  # other files in the folder that it opened
    diagnostics: tuple[Diagnostic, ...] = ()  # of a parse that inspects


class Tested(Message, frozen=True, kw_only=True):
    works: bool
    message: str


QueryResult = Parsed | Plan | Tested | Problem
Result = Outcome | QueryResult
