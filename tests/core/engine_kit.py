"""Builds runs in memory, and plays the parts of the database and the executor."""

import itertools
from datetime import UTC, datetime, timedelta

from slipstream.core.dialects import Dialect
from slipstream.core.engine import Engine
from slipstream.core.graph import Graph
from slipstream.core.jobs import Code, Program, RunInfo
from slipstream.core.run import Instance, Run
from slipstream.core.spec import DagSpec, TaskSpec
from slipstream.core.states import RunState, RunType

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
    instances = {
        spec.task_id: Instance(
            next(_keys), spec, state=(states or {}).get(spec.task_id), max_tries=spec.retries
        )
        for spec in tasks
    }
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


def states(run):
    return {task_id: instance.state for task_id, instance in run.instances.items()}


class Bench:
    def __init__(self, *runs, slots=100):
        self.engine = Engine(slots, lambda: f"attempt-{next(_keys)}")
        self.live = []  # (run, job), oldest first
        for run in runs:
            self.engine.start(run, NOON)

    def step(self, now=NOON):
        """The ids of the tasks that start."""
        self.decisions = self.engine.decide(now)
        started = [(decision.run, job) for decision in self.decisions for job in decision.jobs]
        self.live += started
        return [job.task.task_id for _, job in started]

    def end(self, which, state, **facts):
        """`which` is a task id, or a place in `live`."""
        if isinstance(which, str):
            which = [job.task.task_id for _, job in self.live].index(which)
        run, job = self.live.pop(which)
        self.engine.attempt_ended(run.key, job.id, state, **facts)
        return job
