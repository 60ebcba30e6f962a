"""Holds the state of one explanation: its view of the database, and the steps found so far."""

import asyncio
import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from slipstream.common import words
from slipstream.common.dates import zone_named
from slipstream.common.errors import NotFoundError, did_you_mean
from slipstream.core.dag.dag import Dag
from slipstream.core.dag.dialects import Dialect
from slipstream.core.dag.spec import TaskSpec
from slipstream.core.reasons import Reason
from slipstream.core.scheduling import blockers
from slipstream.core.scheduling.dispatch import Dispatcher, Usage, usage_while_deferred
from slipstream.core.scheduling.run import Run
from slipstream.core.states import RunState
from slipstream.services.context import Context
from slipstream.store.engine import runs
from slipstream.store.postgres.db import Connection
from slipstream.store.reads import why
from slipstream.store.tables import dags, pools
from slipstream.why.explanation import Action, Step, Subject

T = TypeVar("T")

NAMES_SHOWN = 3
LONGEST_QUOTE = 400
_RUNS_TO_SUGGEST_FROM = 200
# Work that grows with the size of a run stays off the event loop, and uses one thread however many people
# ask.
_THREAD = ThreadPoolExecutor(1, thread_name_prefix="why")


async def in_thread(work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREAD, work)


def listed(names: Sequence[object]) -> str:
    return words.listed(names, at_most=NAMES_SHOWN)


class Slot(NamedTuple):
    """A task instance that counts against a limit. Its task is None if that has left the run's code."""

    subject: Subject
    run: int
    task: TaskSpec | None
    since: datetime
    usage: Usage


class Load(NamedTuple):
    capacity: blockers.Capacity
    slots: list[Slot]  # the oldest first
    pool_sizes: dict[str, int]


class ExplainContext:
    def __init__(self, context: Context, db: Connection, leader_status: why.LeaderStatus | None) -> None:
        if leader_status:
            settings = replace(
                context.settings,
                parallelism=leader_status.parallelism,
                executors=leader_status.executors,
                use_job_schedule=leader_status.use_job_schedule,
                catchup_by_default=leader_status.catchup_by_default,
                create_cron_data_intervals=leader_status.create_cron_data_intervals,
            )
            context = dataclasses.replace(context, settings=settings)
        self.context, self.db, self.leader_status, self.now = context, db, leader_status, context.now()
        self.steps: list[Step] = []
        self.actions: list[Sequence[Action]] = []  # of each step
        self.asked: set[Subject] = set()
        self.instances_read = 0
        self._dags: dict[str, Dag] = {}
        self._facts: dict[Subject, why.RunFacts] = {}
        self._runs: dict[int, Run] = {}
        self._load: Load | None = None

    def add_step(
        self, kind: Reason, subject: Subject, text: str, *actions: Action, pool: str | None = None
    ) -> None:
        mask = self.context.secrets.mask
        step = Step(
            kind=kind,
            text=mask(text),
            dag_id=subject.dag_id,
            dag_run_id=subject.run_id,
            task_id=subject.task_id,
            map_index=subject.map_index,
            pool=pool,
        )
        self.steps.append(step)
        self.actions.append([action | {"text": mask(action["text"])} for action in actions])

    def quote(self, text: str) -> str:
        """Puts a user's text on one short line. It is masked first, because a cut could split a secret."""
        line = " ".join(self.context.secrets.mask(text).split()).rstrip(".")
        return line if len(line) <= LONGEST_QUOTE else f"{line[:LONGEST_QUOTE]}.."

    def when(self, dag_id: str, moment: datetime) -> str:
        """Formats a time in the DAG's time zone."""
        try:
            moment = moment.astimezone(zone_named(self._dags[dag_id].spec.timezone))
        except OverflowError:
            return moment.isoformat(" ", "seconds")
        return moment.isoformat(" ", "seconds")

    async def dag(self, dag_id: str) -> Dag:
        if dag_id not in self._dags:
            self._dags[dag_id] = await dags.get_dag(self.db, dag_id)
        return self._dags[dag_id]

    async def facts(self, subject: Subject) -> why.RunFacts:
        """The stored facts of the subject's run."""
        dag_id, run_id = subject.dag_id, subject.run_id or ""
        if (key := Subject(dag_id, run_id)) not in self._facts:
            if (found := await why.run_named(self.db, dag_id, run_id)) is None:
                known = [run.run_id for run in await why.newest_runs(self.db, dag_id, _RUNS_TO_SUGGEST_FROM)]
                hint = await in_thread(lambda: did_you_mean(run_id, known))
                newest = f"; its newest is {known[0]!r}" if known else ""
                raise NotFoundError(f"{dag_id} has no run {run_id!r}{hint or newest}")
            self._facts[key] = found
        return self._facts[key]

    async def run(self, key: int) -> Run:
        if key not in self._runs:
            (row,) = await runs.fetch_runs(self.db, [key])
            version = await self.context.versions.get(self.db, row["version"])
            self.instances_read += len(row["instances"])
            self._runs[key] = await in_thread(lambda: blockers.replay(runs.run_from(row, version)))
        return self._runs[key]

    async def load(self, dag: Dag) -> Load:
        """The slots and pools that are in use now, with a dispatcher that knows this DAG's limits."""
        self._load = self._load or await self._read_load()
        self._load.capacity.dispatcher.configure(
            dag.dag_id, paused=dag.is_paused, max_active_tasks=dag.spec.max_active_tasks
        )
        return self._load

    async def _read_load(self) -> Load:
        holders, sizes = await why.holders(self.db), await pools.pool_sizes(self.db)
        versions = await self.context.versions.get_many(self.db, (holder.version for holder in holders))
        slots = []
        for holder in holders:
            task, usage = versions[holder.version].graph.tasks.get(holder.task_id), Usage.ALL
            if holder.is_deferred:
                usage = usage_while_deferred(task, Dialect(holder.dialect)) if task else Usage.NOTHING
            if usage:
                subject = Subject(holder.dag_id, holder.run_id, holder.task_id, holder.map_index)
                slots.append(Slot(subject, holder.run, task, holder.since, usage))
        dispatcher = Dispatcher(self.context.settings.parallelism, self.context.settings.executors)
        dispatcher.set_slot_groups(dict(self.leader_status.slots if self.leader_status else ()))
        dispatcher.set_pools(sizes)
        reserved = self.leader_status.reservations if self.leader_status else {}
        dispatcher.assume(
            ((slot.subject.dag_id, slot.run, slot.task, slot.usage) for slot in slots), reserved
        )
        watching = Counter(holder.dag_id for holder in holders if holder.is_live and holder.is_deferred)
        return Load(blockers.Capacity(dispatcher, watching), slots, sizes)

    def first_unvisited(self, active: Sequence[why.RunFacts]) -> Subject:
        """The oldest of these runs that the chain has not visited yet.

        Returning to a visited run would make the chain look like a deadlock.
        """
        visited = {(subject.dag_id, subject.run_id) for subject in self.asked}
        run = min(
            active, key=lambda run: ((run.dag_id, run.run_id) in visited, run.state != RunState.RUNNING)
        )
        return Subject(run.dag_id, run.run_id)
