"""Builds runs in memory, and plays the parts of the database and the executor."""

import itertools
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from slipstream.core.dag.dialects import Dialect
from slipstream.core.dag.graph import Graph
from slipstream.core.dag.spec import DagSpec, TaskSpec
from slipstream.core.scheduling.engine import Engine
from slipstream.core.scheduling.instances import Instance
from slipstream.core.scheduling.run import Run
from slipstream.core.states import ENDED, RunState, RunType
from slipstream.protocol.events import AttemptResult
from slipstream.protocol.jobs import Code, Program, RunInfo

NOON = datetime(2024, 3, 10, 12, tzinfo=UTC)
_keys = itertools.count(1)


def task(task_id, *downstream, **settings):
    return TaskSpec(task_id=task_id, operator="Op", class_path="ops.Op", downstream=downstream, **settings)


def make_run(*tasks, dag_id="dag", day=0, dialect=Dialect.NATIVE, backfill=None, states=None, **settings):
    date = NOON + timedelta(days=day)
    info = RunInfo(
        dag_id=dag_id,
        run_id=f"day{day}",
        run_type=RunType.BACKFILL if backfill else RunType.SCHEDULED,
        state=RunState.QUEUED,
        dialect=dialect,
        logical_date=date,
        data_interval_start=date,
        data_interval_end=date,
        run_after=date,
        start_date=None,
        end_date=None,
        conf="{}",
    )
    instances = [
        Instance(next(_keys), spec, state=(states or {}).get(spec.task_id), max_tries=spec.retries)
        for spec in tasks
    ]
    return Run(
        key=next(_keys),
        revision=0,
        info=info,
        spec=DagSpec(dag_id=dag_id, tasks=tasks, **settings),
        graph=Graph(tasks),
        code=Code(Program(file="dag.py", sources={}), "snapshot"),
        backfill=backfill,
        instances=instances,
    )


def name_of(task_id, map_index):
    return task_id if map_index < 0 else f"{task_id}[{map_index}]"


def states(run):
    return {name_of(i.task.task_id, i.map_index): i.state for i in run.all_instances()}


def reloaded(run, clear=()):
    """The run as it would be read back, after clearing the instances of these names."""
    kept = ("key", "task", "map_index", "try_number", "max_tries")
    ended = (*kept, "state", "retry_at", "skips", "length")
    instances = [
        Instance(
            **{f: getattr(i, f) for f in (kept if name_of(i.task.task_id, i.map_index) in clear else ended)}
        )
        for i in run.all_instances()
    ]
    parts = {name: getattr(run, name) for name in ("key", "spec", "graph", "code")}
    info = replace(run.info, state=RunState.QUEUED) if run.info.state in ENDED and clear else run.info
    return Run(**parts, info=info, revision=run.revision + 1, instances=instances)


class EngineHarness:
    def __init__(self, *runs, slots=100, executors=("local",)):
        self.engine = Engine(slots, lambda: f"attempt-{next(_keys)}", executors)
        self.live = []  # (run, job), oldest first
        for run in runs:
            if run.info.state is RunState.QUEUED:
                self.engine.start(run, NOON)
            else:
                self.engine.adopt(run)

    def step(self, now=NOON):
        """The ids of the tasks that start."""
        while needed := self.engine.next_resize():
            run, scope = needed
            stored = {
                (node.task.task_id, n): (next(_keys), 0)
                for node, _, indexes in scope.missing()
                for n in indexes
            }
            self.engine.resized(run, scope, stored)
        self.decisions = self.engine.decide(now)
        started = [(decision.run, job) for decision in self.decisions for job in decision.jobs]
        self.live += started
        return [name_of(job.task.task_id, job.task.map_index) for _, job in started]

    def end(self, which, state, **facts):
        """`which` is a task id, or a place in `live`."""
        if isinstance(which, str):
            which = [name_of(job.task.task_id, job.task.map_index) for _, job in self.live].index(which)
        _, job = self.live.pop(which)
        self.engine.attempt_ended(job.id, AttemptResult(state, **facts))
        return job
