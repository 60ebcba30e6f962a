"""Takes a try through its waits in this process, with a clock that jumps."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from slipstream.common import values
from slipstream.core.waits import ForTrigger
from slipstream.protocol.calls import AskPerson, FetchResume, FindDag, FindStates, GetSetting, Reply, StateRow
from slipstream.protocol.jobs import TaskJob, TryInfo
from slipstream.sdk.execution import execute
from slipstream.sdk.runtime import channel, waiting
from tests.sdk.rig import CODE, DATE, Rig, run_info

NOW = datetime(2024, 3, 11, 12, tzinfo=UTC)  # a Monday


def row(task_id, state, map_index=-1, date=DATE):
    dates = {"logical_date": date, "start_date": None, "end_date": None}
    return StateRow(run_id=str(date), task_id=task_id, state=state, map_index=map_index, **dates)


def returned(outcome):
    assert outcome.state == "success", outcome
    return values.decode(outcome.xcoms.get("return_value", "null"))


class WaitingRig(Rig):
    def __init__(self, folder):
        super().__init__(folder)
        self.now = NOW
        self.rows, self.other_dag, self.answer, self.secrets = [], None, None, {}
        self._dag = self._last = None

    def call(self, call):
        match call:
            case FetchResume():
                return Reply(text=self._last.resume)
            case FindStates(query=query):
                rows = [each for each in self.rows if each.task_id in (query.task_ids or [None])]
                return Reply(states=tuple(each for each in rows if each.logical_date in query.logical_dates))
            case FindDag():
                return Reply(dag=self.other_dag)
            case AskPerson():
                self.calls.append(call)
                return Reply(answer=self.answer)
            case GetSetting(key=key):
                return Reply(text=self.secrets.get(key))
        return super().call(call)

    def begin(self, dag, task_id="t", **run):
        self._dag = dag
        task = TryInfo(task_id=task_id, map_index=-1, try_number=1, max_tries=0, start_date=self.now)
        self._job = TaskJob(id="job", code=CODE, run=run_info(dag, **run), task=task)
        return self._step()

    def wake(self, seconds=0):
        """Start the process that the server would start next."""
        self.now += timedelta(seconds=seconds)
        watching = isinstance(self._last.wait, ForTrigger)
        task = msgspec.structs.replace(self._job.task, resumed=True, watching=watching)
        self._job = msgspec.structs.replace(self._job, task=task)
        return self._step()

    def finish(self, dag, task_id="t", **run):
        """Let each wait last until its time."""
        outcome = self.begin(dag, task_id, **run)
        while outcome.state == "waiting":
            if not isinstance(outcome.wait, ForTrigger):
                self.now = max(self.now, outcome.wait.until)
            outcome = self.wake()
        return outcome

    def _step(self):
        outcome, _ = execute(self._dag, self._job)
        self._last = msgspec.msgpack.decode(msgspec.msgpack.encode(outcome), type=type(outcome))
        return self._last


@pytest.fixture
def waits(rig, monkeypatch):
    made = WaitingRig(rig.folder)

    class Clock:
        now = staticmethod(lambda _: made.now)

    msgspec.json.Decoder(waiting.Progress)  # while its annotations still name the real class
    monkeypatch.setattr(waiting, "datetime", Clock)
    monkeypatch.setattr(channel, "_channel", made)
    return made
