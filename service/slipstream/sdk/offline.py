"""The channel of a process that Slipstream did not start, such as a test suite's.

It keeps variables in memory, and remembers the runs that `dag.test()` has made.
"""

from collections.abc import Collection

from slipstream.core.jobs import Call, FindStates, GetSetting, PullXComs, Reply, SetVariable
from slipstream.core.trials import Kind, Report


class Offline:
    def __init__(self) -> None:
        self.settings: dict[tuple[Kind, str], str] = {}
        self._reports: dict[tuple[str, str], Report] = {}

    def remember(self, report: Report) -> None:
        self._reports[report.account.run.dag_id, report.account.run.run_id] = report
        for write in report.writes:
            self.call(write)

    def call(self, call: Call) -> Reply:
        match call:
            case GetSetting():
                return Reply(text=self.settings.get((call.kind, call.key)))
            case SetVariable():
                existed = self.settings.pop(("variable", call.key), None) is not None
                if call.value is not None:
                    self.settings["variable", call.key] = call.value
                return Reply(text=call.key if existed else None)
            case PullXComs() if report := self._reports.get((call.dag_id, call.run_id)):
                xcoms = (
                    xcom
                    for xcom in report.xcoms
                    if _among(xcom.task_id, call.task_ids)
                    and _among(xcom.map_index, call.map_indexes)
                    and call.key in (None, xcom.key)
                )
                return Reply(xcoms=tuple(xcoms))
            case FindStates(query=query) if query.task_ids is not None and query.run_ids:
                reports = filter(None, (self._reports.get((query.dag_id, run)) for run in query.run_ids))
                rows = (
                    instance.row
                    for report in reports
                    for instance in report.account.instances
                    if instance.row.task_id in query.task_ids
                    and _among(instance.row.state or "none", query.states)
                )
                return Reply(states=tuple(rows))
        return Reply(refused=f"this needs a run, as dag.test() makes ({type(call).__name__})")

    def read_file(self, path: str) -> bytes | None:
        try:
            with open(path, "rb") as file:
                return file.read()
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return None

    def set_deadline(self, seconds: float | None) -> None:
        """There is no supervisor to enforce it."""


def _among(value: object, wanted: Collection[object] | None) -> bool:
    return wanted is None or value in wanted
