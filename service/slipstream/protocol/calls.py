"""The calls from a running job to the server, and their replies.

Each call waits for its reply, through an outage if need be.
"""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from slipstream.core.dag.assets import AssetEvent, AssetFacts, AssetUpdate
from slipstream.core.dag.spec import TaskSpec
from slipstream.core.states import RunState, TaskState
from slipstream.core.timetables.schedules import Tick
from slipstream.core.waits import StateQuery
from slipstream.protocol.jobs import (
    CallbackResult,
    Message,
    RunInfo,
)


class ReportCallbacks(Message, frozen=True, kw_only=True):
    """The supervisor answers this itself, so that no callback waits for the server, and passes it on."""

    results: tuple[CallbackResult, ...]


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


class PullItem(Message, frozen=True, kw_only=True):
    """One element of an output that this task is mapped over: `Reply.text`.

    The elements of a mapped task's output are the return values of those instances that have one.
    """

    task_id: str
    position: int
    length: int  # of the whole output


class FindFirstWait(Message, frozen=True, kw_only=True):
    """`Reply.text`, or None: when the first of this task's tries began that has waited, in ISO form."""

    from_try: int


class FetchResume(Message, frozen=True):
    """The `Outcome.resume` of this try's last wait: `Reply.text`."""


class FindStates(Message, frozen=True, kw_only=True):
    query: StateQuery


class FindRuns(Message, frozen=True, kw_only=True):
    """`Reply.runs`, oldest first. None matches anything. Refused if there are over 10,000."""

    dag_ids: tuple[str, ...] | None = None
    run_ids: tuple[str, ...] | None = None
    states: tuple[str, ...] | None = None
    run_types: tuple[str, ...] | None = None
    earliest: datetime | None = None  # logical dates
    latest: datetime | None = None
    newest: int | None = None  # only so many of the newest


class WasTaskRunning(Message, frozen=True, kw_only=True):
    """`Reply.found`: whether a task that could have written a file for this run was running at that time."""

    dag_id: str
    run_id: str
    at: datetime


class FindDag(Message, frozen=True, kw_only=True):
    """`Reply.dag`, which is None if there is no such DAG."""

    dag_id: str


class DescribeRun(Message, frozen=True, kw_only=True):
    """`Reply.run_details`."""

    dag_id: str
    run_id: str


class DescribeInstance(Message, frozen=True, kw_only=True):
    """`Reply.instance_details`."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    try_number: int


class EditInstances(Message, frozen=True, kw_only=True):
    """Clears or marks task instances."""

    dag_id: str
    runs: dict[str, tuple[tuple[str, int], ...]]  # by run id: task ids with their map indexes
    state: TaskState | None  # None clears them
    resumes_downstream: bool = False  # a mark also clears the tasks that their failure had stopped


class MarkRun(Message, frozen=True, kw_only=True):
    dag_id: str
    run_id: str
    state: RunState


class TriggerRun(Message, frozen=True, kw_only=True):
    """`Reply.run`. If its id or date is taken, `Reply.conflict` is set too, unless it was reset."""

    dag_id: str
    run_id: str
    logical_date: datetime | None  # None: undated, where the DAG's dialect allows
    run_after: datetime | None = None
    conf: str = "{}"  # JSON
    note: str | None = None
    reset: bool = False
    # A run that an earlier try triggered is used instead, if it is in one of these states.
    rejoins: tuple[RunState, ...] = ()


class AskPerson(Message, frozen=True, kw_only=True):
    """Asks a person for input, once per try. `Reply.answer` is set when they have answered."""

    subject: str
    body: str | None = None
    options: tuple[str, ...]
    defaults: tuple[str, ...] = ()
    multiple: bool = False
    params: str = "{}"  # as in `DagSpec.params`
    assigned_users: tuple[str, ...] = ()  # names; if there are none, anybody may answer


class FindAssets(Message, frozen=True, kw_only=True):
    """`Reply.assets`: those that have one of these URIs or names. Of two with a name, the later counts."""

    uris: tuple[str, ...] = ()
    names: tuple[str, ...] = ()


class FindAssetEvents(Message, frozen=True, kw_only=True):
    """`Reply.events`, oldest first: those that made the run, or else the newest with the key."""

    dag_id: str | None = None
    run_id: str | None = None
    key: str | None = None
    newest: int = 10_000
    before_id: int | None = None  # to get the page that follows an earlier reply


class AddAssetEvent(Message, frozen=True, kw_only=True):
    """Sent by an asset's watcher. A task's asset events come with its outcome instead."""

    update: AssetUpdate


class GetSetting(Message, frozen=True, kw_only=True):
    """`Reply.text`, or None: a variable's value, or a connection's fields as a JSON object."""

    kind: Literal["variable", "connection"]
    key: str


class FindVariableKeys(Message, frozen=True, kw_only=True):
    """`Reply.keys`, sorted."""

    prefix: str


class SetVariable(Message, frozen=True, kw_only=True):
    key: str
    value: str | None  # None deletes it
    description: str | None = None


class ReportPid(Message, frozen=True, kw_only=True):
    """Made by the supervisor for a task that runs for a while. A quick one's pid comes with its outcome."""

    pid: int


class AskToDetach(Message, frozen=True):
    """From a task that has succeeded and left processes running. If it is refused, they are ended."""


Call = (
    ReportCallbacks
    | AskToDetach
    | ReportPid
    | PushXCom
    | PullXComs
    | PullItem
    | FetchResume
    | FindFirstWait
    | FetchCode
    | FindPreviousRun
    | FindRuns
    | FindStates
    | FindDag
    | DescribeRun
    | DescribeInstance
    | EditInstances
    | MarkRun
    | WasTaskRunning
    | TriggerRun
    | AskPerson
    | FindAssets
    | FindAssetEvents
    | AddAssetEvent
    | GetSetting
    | FindVariableKeys
    | SetVariable
)
# A supervisor may have run across an upgrade, and it kills a process whose message it cannot read. All
# supervisors can read these calls. Before it sends another, a process asks: see `Reply.known_calls`.
ALWAYS_KNOWN_CALLS = (
    *(PushXCom, PullXComs, PullItem, FetchResume, FetchCode, FindPreviousRun, FindRuns, FindStates, FindDag),
    *(TriggerRun, AskPerson, FindAssetEvents, AddAssetEvent, GetSetting, SetVariable),
)


class StateRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A run, or one of its task instances."""

    run_id: str
    logical_date: datetime | None
    state: str | None
    start_date: datetime | None
    end_date: datetime | None
    task_id: str | None = None
    map_index: int = -1
    try_number: int = 0
    max_tries: int = 0
    cut_short: bool = False


class DagDetails(Struct, frozen=True, kw_only=True):
    file: str
    catchup: bool
    description: str | None
    owners: tuple[str, ...]
    next_tick: Tick | None


class DagFacts(Struct, frozen=True, kw_only=True):
    is_paused: bool
    task_groups: dict[str, tuple[str, ...]]  # each task's groups, innermost first
    details: DagDetails | None = None  # None if an older supervisor has dropped them


class RunDetails(Struct, frozen=True, kw_only=True):
    id: int
    queued_at: datetime
    clear_number: int
    note: str | None
    created_by: str | None  # None if the scheduler made it


class InstanceDetails(Struct, frozen=True, kw_only=True):
    task: TaskSpec | None  # None if the run's DAG version no longer has it
    priority_weight: int | None  # the total, by its weight rule
    note: str | None
    map_label: str | None
    # These describe the try, and are None if it has not begun.
    first_attempt: str | None
    last_attempt: str | None
    queued_at: datetime | None
    hostname: str | None
    unixname: str | None
    pid: int | None
    retry_delay: float | None  # how long the next try waits if this one fails


class Answer(Struct, frozen=True, kw_only=True):
    chosen: tuple[str, ...]
    params: str  # a JSON object of values
    by: str
    at: datetime


class XComValue(Struct, frozen=True):
    task_id: str
    map_index: int
    key: str
    value: str  # empty if the reply had no room for it: ask for it again


class Reply(Message, frozen=True, kw_only=True):
    """Holds the field that answers the call, or the reason why it was refused."""

    refused: str | None = None
    xcoms: tuple[XComValue, ...] = ()  # newest first
    run: RunInfo | None = None
    runs: tuple[RunInfo, ...] = ()
    conflict: bool = False
    rejoined: bool = False
    found: bool = False
    states: tuple[StateRow, ...] = ()
    dag: DagFacts | None = None
    run_details: RunDetails | None = None
    instance_details: InstanceDetails | None = None
    answer: Answer | None = None
    assets: tuple[AssetFacts, ...] = ()
    events: tuple[AssetEvent, ...] = ()
    keys: tuple[str, ...] = ()
    text: str | None = None
    content: bytes = b""
    known_calls: tuple[str, ...] = ()  # the supervisor's own answer to a `Hide`
