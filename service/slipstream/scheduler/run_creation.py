"""Creates the scheduled runs of DAGs, such as those of a cron schedule, when they are due.

A tick is one run that a schedule asks for. A DAG's cursor is the last tick that has been handled. A new run
is committed in the same transaction that moves the cursor past its tick.
"""

import asyncio
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from slipstream.core import timetables
from slipstream.core.dag.dag import Dag
from slipstream.core.reasons import Reason
from slipstream.core.states import RunType
from slipstream.core.timetables.schedules import Advance, Dropped, Plan
from slipstream.protocol.events import SCHEDULER
from slipstream.protocol.jobs import Problem
from slipstream.services.context import Context
from slipstream.services.timetables import ask_built_in, ask_custom, is_custom
from slipstream.store.encryption.encrypted_parses import sealed_problem
from slipstream.store.engine import runs
from slipstream.store.postgres.db import Session
from slipstream.store.postgres.events import log_changes
from slipstream.store.tables import dags as stored_dags

log = structlog.get_logger()

RUNS_PER_TURN = 64  # of one DAG, so that a long catch-up takes turns with the others
CUSTOM_AT_ONCE = 16
RETRY_AFTER_ERROR = timedelta(minutes=1)
RETRY_WHEN_LOCKED = timedelta(milliseconds=50)


class _Answered(NamedTuple):
    dag: Dag  # as it was when its timetable was asked
    question: Advance
    answer: Plan | Problem


class RunCreation:
    def __init__(
        self,
        context: Context,
        session: Session,
        tasks: asyncio.TaskGroup,
        check_again_at: Callable[[str, datetime], None],
    ) -> None:
        self._context, self._session, self._tasks, self._check_again_at = (
            context,
            session,
            tasks,
            check_again_at,
        )
        self._asking: set[str] = set()
        self._answered: dict[str, _Answered] = {}
        # After a timetable has failed: the DAG version that failed, and when to try it again.
        self._backoff: dict[str, tuple[int, datetime]] = {}
        self._custom_slots = asyncio.Semaphore(CUSTOM_AT_ONCE)

    async def advance(self, dags: Mapping[str, Dag], rooms: Mapping[str, int], now: datetime) -> None:
        """Creates the due runs of each DAG in `rooms`, up to the number there, and moves its cursor."""
        answers = []
        for count, (dag_id, room) in enumerate(rooms.items(), 1):
            if answered := self._answer(dags[dag_id], room, now):
                answers.append(answered)
            if count % 50 == 0:
                await asyncio.sleep(0)
        if answers:
            await self._save(answers, now)
        for dag in map(dags.__getitem__, rooms):
            if dag.next_tick and dag.next_tick.run_after > now and not dag.is_paused:
                self._check_again_at(dag.dag_id, dag.next_tick.run_after)

    def _answer(self, dag: Dag, room: int, now: datetime) -> _Answered | None:
        answered = self._answered.pop(dag.dag_id, None)
        if answered and answered.dag == dag:
            return answered._replace(dag=dag)
        question = self._question(dag, room, now)
        if question is None:
            return None
        if not is_custom(dag):
            return _Answered(dag, question, ask_built_in(dag, self._context.settings, question))
        if dag.dag_id not in self._asking:
            self._asking.add(dag.dag_id)
            self._tasks.create_task(self._ask_in_runner(replace(dag), question))
        return None

    def _question(self, dag: Dag, room: int, now: datetime) -> Advance | None:
        settings = self._context.settings
        blocker = dag.blocker(settings)
        # For these DAGs, not even the next tick is computed.
        if blocker in (Reason.REMOVED, Reason.DIALECT_UNSETTLED):
            return None
        version, until = self._backoff.get(dag.dag_id, (None, now))
        if version == dag.version and now < until:
            self._check_again_at(dag.dag_id, until)
            return None
        if dag.skip_due_at:
            return replace(dag.question(settings, dag.skip_due_at, 0), skip_due=True)
        if blocker:
            room = 0
        if (
            not dag.tick_blocker(now, room)
            or dag.schedule_error
            or dag.planned_under != dag.plan_key(settings)
        ):
            return dag.question(settings, now, min(room, RUNS_PER_TURN))
        return None

    async def _ask_in_runner(self, dag: Dag, question: Advance) -> None:
        async with self._custom_slots:
            self._answered[dag.dag_id] = _Answered(
                dag, question, await ask_custom(self._context, dag, question)
            )
        self._asking.remove(dag.dag_id)
        self._check_again_at(dag.dag_id, question.now)

    async def _save(self, answers: list[_Answered], now: datetime) -> None:
        session = self._session
        versions = await self._context.versions.get_many(
            session, (a.dag.version for a in answers if isinstance(a.answer, Plan) and a.answer.ticks)
        )
        new_runs, dropped, advanced = [], [], []
        async with session.transaction():
            free = await stored_dags.lock_free_dags(session, [a.dag.dag_id for a in answers])
            for dag, question, answer in answers:
                if dag.dag_id not in free:
                    self._check_again_at(dag.dag_id, now + RETRY_WHEN_LOCKED)
                    continue
                advanced.append(dag)
                await self._record_error(dag, answer if isinstance(answer, Problem) else None, now)
                if isinstance(answer, Problem):
                    continue
                dropped += [
                    (dag.dag_id, ticks) for ticks in (*answer.dropped, *self._gap_or_overlap(dag, answer))
                ]
                new_runs += [
                    runs.run_for_tick(
                        dag, versions[dag.version].graph, RunType.SCHEDULED, tick, SCHEDULER, now
                    )
                    for tick in answer.ticks
                ]
                self._move_cursor(dag, answer)
                if question.skip_due:
                    await stored_dags.skipping_done(session, dag.dag_id, question.now)
                    dag.skip_due_at = None
                if answer.ticks or question.skip_due:
                    self._check_again_at(dag.dag_id, now)
            await stored_dags.save_cursors(session, advanced, dropped)
            if new_runs:
                await log_changes(session, await runs.create_runs(session, new_runs))

    def _move_cursor(self, dag: Dag, plan: Plan) -> None:
        settings = self._context.settings
        if plan.last != dag.last_tick:
            dag.last_tick, dag.ticked_under = plan.last, dag.schedule_key(settings)
        dag.next_tick, dag.planned_under = plan.next, dag.plan_key(settings)

    def _gap_or_overlap(self, dag: Dag, plan: Plan) -> list[Dropped]:
        """The time that the first run after a change of schedule leaves out, or covers a second time."""
        last = dag.last_tick
        if not last or not plan.ticks or dag.ticked_under == dag.schedule_key(self._context.settings):
            return []
        first = plan.ticks[0]
        description = timetables.describe_gap_or_overlap(last, first)
        return (
            [Dropped(min(last.end, first.start), max(last.end, first.start), description)]
            if description
            else []
        )

    async def _record_error(self, dag: Dag, problem: Problem | None, now: datetime) -> None:
        if problem:
            log.warning("a timetable failed", dag=dag.dag_id, cause=problem.cause)
            self._backoff[dag.dag_id] = (dag.version, now + RETRY_AFTER_ERROR)
            self._check_again_at(dag.dag_id, now + RETRY_AFTER_ERROR)
            problem = replace(problem, cause=f"the timetable of {dag.dag_id} failed: {problem.cause}")
        if problem or dag.schedule_error:
            sealed = problem and sealed_problem(self._context.cipher, problem)
            await stored_dags.set_import_error(self._session, dag.file, sealed, dag.dag_id)
        dag.schedule_error = problem.cause if problem else None
