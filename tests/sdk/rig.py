"""Loads DAG files and runs their tasks in this process, against a server that lives in memory."""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from textwrap import dedent
from types import ModuleType

import msgspec

from slipstream.common import values
from slipstream.compat.dialect_inference import shown
from slipstream.core.dag.dialects import Dialect
from slipstream.core.dag.spec import DagSpec
from slipstream.core.states import RunState, RunType
from slipstream.protocol.calls import (
    FindPreviousRun,
    FindStates,
    PullXComs,
    PushXCom,
    Reply,
    StateRow,
    XComValue,
)
from slipstream.protocol.jobs import Code, Program, RunInfo, TaskJob, TryInfo
from slipstream.sdk.authoring.graph import in_order
from slipstream.sdk.execution import execute
from slipstream.sdk.parsing.collect import collect
from slipstream.sdk.parsing.describe import describe

DATE = datetime(2024, 3, 10, 6, 30, tzinfo=UTC)
CODE = Code(Program(file="dag.py", sources={}), "")
MODULE = "dag_under_test"


def run_info(dag, dialect="airflow2", conf=None, date=DATE, **fields):
    defaults = {
        "dag_id": dag.dag_id,
        "run_id": "run",
        "run_type": RunType.MANUAL,
        "state": RunState.RUNNING,
        "dialect": Dialect(dialect),
        "logical_date": date,
        "data_interval_start": date,
        "data_interval_end": date,
        "run_after": date or DATE,
        "start_date": DATE,
        "end_date": None,
        "conf": json.dumps(conf or {}),
    }
    return RunInfo(**defaults | fields)


def try_info(task_id, number=1, max_tries=0):
    return TryInfo(task_id=task_id, map_index=-1, try_number=number, max_tries=max_tries, start_date=DATE)


def spec_of(dag, evidence=None):
    """The DAG's spec, as it comes back from storage."""
    return msgspec.json.decode(msgspec.json.encode(describe(dag, "dag.py", evidence)), type=DagSpec)


def edges(dag):
    return {f"{task.task_id}>{down}" for task in spec_of(dag).tasks for down in task.downstream}


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.calls = []
        self.deadlines = []
        self.pinned_files = {}
        self.earlier_runs = []
        self.xcoms = {}  # (run id, task id, key) -> text, oldest first
        self._job = None

    # The channel.

    def call(self, call):
        self.calls.append(call)
        match msgspec.msgpack.decode(msgspec.msgpack.encode(call), type=type(call)):
            case PushXCom(key=key, value=value):
                self._store(key, value)
                return Reply()
            case PullXComs():
                found = [
                    XComValue(task_id, -1, key, value)
                    for (run_id, task_id, key), value in reversed(self.xcoms.items())
                    if (run_id == call.run_id or call.include_prior_dates)
                    and (call.task_ids is None or task_id in call.task_ids)
                    and call.key in (None, key)
                ]
                return Reply(xcoms=tuple(found))
            case FindStates(query=query):
                ended = {"logical_date": DATE, "state": "failed", "start_date": DATE, "end_date": DATE}
                return Reply(states=tuple(StateRow(run_id="run", task_id=t, **ended) for t in query.task_ids))
            case FindPreviousRun(before=before, state=state):
                runs = [r for r in self.earlier_runs if r.logical_date < before and state in (None, r.state)]
                return Reply(run=max(runs, key=lambda run: run.logical_date, default=None))

    def read_file(self, path):
        return self.pinned_files.get(path) or (Path(path).read_bytes() if Path(path).is_file() else None)

    def report_callbacks(self, results):
        pass

    def set_deadline(self, seconds):
        self.deadlines.append(seconds)

    def _store(self, key, value):
        place = self._job.run.run_id, self._job.task.task_id, key
        self.xcoms.pop(place, None)
        self.xcoms[place] = value

    # What tests do.

    def load(self, source):
        path = self.folder / "dag.py"
        path.write_text(dedent(source).lstrip("\n"))

        def run_file():
            module = sys.modules[MODULE] = ModuleType(MODULE)
            module.__file__ = str(path)
            exec(compile(path.read_text(), str(path), "exec"), vars(module))
            return module

        return collect(run_file)

    def specs(self, source):
        return [spec_of(dag, shown([dedent(source).encode()])) for dag in self.load(source)]

    def attempt(self, dag, task_id, *, try_number=1, **run):
        """Run one try as the runner does: the task, the report, and then the callbacks."""
        retries = dag.get_task(task_id).retries if dag.has_task(task_id) else 0
        task = try_info(task_id, try_number, retries)
        self._job = TaskJob(id="job", code=CODE, run=run_info(dag, **run), task=task)
        outcome, callbacks = execute(dag, self._job)
        msgspec.msgpack.encode(outcome)
        for key, value in outcome.xcoms.items():
            self._store(key, value)
        if callbacks:
            callbacks()
        return outcome

    def result(self, dag, task_id, **run):
        outcome = self.attempt(dag, task_id, **run)
        assert outcome.state == "success", outcome.error
        return values.decode(outcome.xcoms.get("return_value", "null"))

    def error(self, dag, task_id, **run):
        outcome = self.attempt(dag, task_id, **run)
        assert outcome.state == "failed"
        return outcome.error

    def results(self, dag, **run):
        return {task.task_id: self.result(dag, task.task_id, **run) for task in in_order(dag.task_dict)}
