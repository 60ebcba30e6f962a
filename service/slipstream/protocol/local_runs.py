"""The request for a local run, and its results. A local run is one run of a DAG on a throw-away database.

`dag.test()` starts the engine as a subprocess and talks to it in these messages. The process that called it
is the local run's *host*, and runs the DAG's tasks itself.
"""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct, msgpack

from slipstream.common.airflow_config import PREFIXES
from slipstream.common.words import instance_name
from slipstream.core.dag.dialects import Choice
from slipstream.core.dag.spec import DagSpec
from slipstream.core.timetables.schedules import Interval
from slipstream.protocol import wire
from slipstream.protocol.calls import SetVariable, StateRow, XComValue
from slipstream.protocol.endings import Ending
from slipstream.protocol.jobs import CallbackJob, Message, RunInfo, TaskJob, TimetableJob

Kind = Literal["variable", "connection"]


class Secret(NamedTuple):
    kind: Kind
    key: str
    text: str  # a variable's value, or a connection's fields as JSON

    @property
    def overriding_variable(self) -> str:
        """The environment variable that would be read in its place."""
        return PREFIXES[self.kind] + self.key.upper()


def secrets_in(kind: Kind, name: str, data: bytes) -> Iterator[Secret]:
    """The variables or connections in an export file."""
    from slipstream.common import export_files

    if kind == "variable":
        return (Secret(kind, key, each.value) for key, each in export_files.variables_in(name, data).items())
    return (
        Secret(kind, key, json.dumps(each)) for key, each in export_files.connections_in(name, data).items()
    )


class Request(Message, frozen=True, kw_only=True):
    file: str | None = None  # absolute; with None, the DAG is looked for in the DAG folder
    dag_id: str | None = None  # with None, the file's only DAG
    hosted: bool = False
    import_path: tuple[str, ...] = ()  # further folders for the runner's processes to import from
    settings: tuple[Secret, ...] = ()  # variables and connections
    run_id: str | None = None
    interval: Interval | None = None
    conf: str = "{}"
    logical_date: datetime | None = None
    typed_date: str | None = None  # the logical date as a person wrote it, in the DAG's time zone
    undated: bool = False
    run_after: datetime | None = None
    first_argument: datetime | None = None  # of dag.test(): the logical date, but `run_after` in Airflow 3
    mark_success: str | None = None  # a pattern of the task ids that succeed without running
    only_task: str | None = None
    map_index: int | None = None


class Instance(Struct, frozen=True):
    row: StateRow
    error: str | None

    @property
    def name(self) -> str:
        return instance_name(self.row.task_id or "", self.row.map_index)


class Account(Struct, frozen=True):
    """How one run ended."""

    run: RunInfo
    end_reason: str | None
    instances: tuple[Instance, ...]  # in the order in which they ended
    ending: Ending | None

    @property
    def failures(self) -> list[Instance]:
        """The failed instances, the root task first."""
        root = self.ending and (self.ending["task_id"], self.ending["map_index"])
        failed = (instance for instance in self.instances if instance.row.state == "failed")
        return sorted(failed, key=lambda instance: (instance.row.task_id, instance.row.map_index) != root)


class Report(Message, frozen=True, kw_only=True):
    account: Account
    triggered: tuple[Account, ...]
    xcoms: tuple[XComValue, ...] = ()  # `xcoms` and `writes` are sent only to a host
    writes: tuple[SetVariable, ...] = ()


class Describe(Message, frozen=True, kw_only=True):
    """Asks the host for its DAG's spec."""

    shown: Choice | None
    environment: dict[str, str]  # what a server would add for its tasks


class Described(Message, frozen=True, kw_only=True):
    spec: DagSpec


class Say(Message, frozen=True, kw_only=True):
    line: str


class Refusal(Message, frozen=True, kw_only=True):
    cause: str


HostedJob = TaskJob | CallbackJob | TimetableJob
ToHost = Describe | HostedJob | wire.Answered | Say | Report | Refusal
FromHost = Request | Described | wire.Asked | wire.Ended

TO_HOST: "msgpack.Decoder[ToHost]" = msgpack.Decoder(ToHost)
FROM_HOST: "msgpack.Decoder[FromHost]" = msgpack.Decoder(FromHost)
