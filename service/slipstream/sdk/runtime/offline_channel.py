"""The channel of a process that Slipstream did not start, such as a test suite's.

It keeps variables in memory, and remembers the runs that `dag.test()` has made.
"""

from collections.abc import Collection, Sequence

from slipstream.protocol.calls import (
    Call,
    FindStates,
    FindVariableKeys,
    GetSetting,
    PullXComs,
    Reply,
    SetVariable,
    StateRow,
    XComValue,
)
from slipstream.protocol.jobs import CallbackResult
from slipstream.protocol.local_runs import Kind, Report


class Offline:
    def __init__(self) -> None:
        self.secrets: dict[tuple[Kind, str], str] = {}
        # By DAG id and run id.
        self._instances: dict[tuple[str, str], list[StateRow]] = {}
        self._xcoms: dict[tuple[str, str], list[XComValue]] = {}  # newest first

    def forget(self, dag_id: str, run_id: str) -> None:
        self._xcoms.pop((dag_id, run_id), None)

    def remember(self, report: Report) -> None:
        """Record the results of a local run. The XComs that the run's other tasks pushed earlier are kept."""
        run = report.account.run.dag_id, report.account.run.run_id
        self._instances[run] = [instance.row for instance in report.account.instances]
        ran = {row.task_id for row in self._instances[run]}
        self._xcoms[run] = [*report.xcoms, *(x for x in self._xcoms.get(run, ()) if x.task_id not in ran)]
        for write in report.writes:
            self.call(write)

    def add_xcom(self, dag_id: str, run_id: str, xcom: XComValue) -> None:
        self._xcoms.setdefault((dag_id, run_id), []).insert(0, xcom)

    def call(self, call: Call) -> Reply:
        match call:
            case GetSetting():
                return Reply(text=self.secrets.get((call.kind, call.key)))
            case FindVariableKeys():
                keys = (key for kind, key in self.secrets if kind == "variable")
                return Reply(keys=tuple(sorted(key for key in keys if key.startswith(call.prefix))))
            case SetVariable():
                existed = self.secrets.pop(("variable", call.key), None) is not None
                if call.value is not None:
                    self.secrets["variable", call.key] = call.value
                return Reply(text=call.key if existed else None)
            case PullXComs():
                xcoms = (
                    xcom
                    for xcom in self._xcoms.get((call.dag_id, call.run_id), ())
                    if _among(xcom.task_id, call.task_ids)
                    and _among(xcom.map_index, call.map_indexes)
                    and call.key in (None, xcom.key)
                )
                return Reply(xcoms=tuple(xcoms))
            case FindStates(query=query) if query.task_ids is not None and query.run_ids:
                rows = (
                    row
                    for run_id in query.run_ids
                    for row in self._instances.get((query.dag_id, run_id), ())
                    if row.task_id in query.task_ids and _among(row.state or "none", query.states)
                )
                return Reply(states=tuple(rows))
        return Reply(refused=f"this needs a run, as dag.test() makes ({type(call).__name__})")

    def read_file(self, path: str) -> bytes | None:
        try:
            with open(path, "rb") as file:
                return file.read()
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return None

    def set_deadline(self, seconds: float) -> None:
        """Does nothing, since there is no supervisor to enforce a deadline."""

    def report_callbacks(self, results: Sequence[CallbackResult]) -> None:
        """Does nothing, since their errors are printed where the caller sees them."""


def _among(value: object, wanted: Collection[object] | None) -> bool:
    return wanted is None or value in wanted
