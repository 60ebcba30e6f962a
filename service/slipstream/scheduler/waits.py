"""Watches what tasks wait for, besides time: files, other runs' states, and people's answers."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, NoReturn

from slipstream.common.disk import matches_a_file
from slipstream.core.scheduling.engine import Engine
from slipstream.core.scheduling.instances import Instance
from slipstream.core.scheduling.run import Run
from slipstream.core.slot_groups import LOCAL
from slipstream.core.waits import ForAnswer, ForFile, ForStates, StateQuery, Wait
from slipstream.protocol.events import Event
from slipstream.store.engine import history
from slipstream.store.postgres.db import Session
from slipstream.store.tables import questions

CHECKS_PER_TURN = 100
FILE_SECONDS = 0.25  # the shortest time between two looks for a file


class _Waiter(NamedTuple):
    run: Run
    instance: Instance
    wait: Wait

    @property
    def still_waits(self) -> bool:
        # This compares by equality and not identity, because a set of waiters keeps the earlier of two equal
        # waits.
        return self.instance.wait == self.wait and not self.run.forgotten


class Waits:
    def __init__(
        self, session: Session, engine: Engine, wake_loop: Callable[[], None], unseal: Callable[[str], str]
    ) -> None:
        self._unseal = unseal
        self._session, self._engine, self._wake_loop = session, engine, wake_loop
        # The key is a DAG id and a task id, which is None when a whole run is awaited.
        self._by_subject: dict[tuple[str, str | None], set[_Waiter]] = {}
        self._files: dict[_Waiter, float] = {}  # when to look next
        self._has_files = asyncio.Event()
        self.unchecked: set[_Waiter] = set()

    def watch(self, run: Run, instances: Iterable[Instance]) -> None:
        for instance in instances:
            match wait := instance.wait:
                case ForFile():
                    self._files[_Waiter(run, instance, wait)] = time.monotonic() + wait.every
                    self._has_files.set()
                case ForStates():
                    self._follow(
                        _Waiter(run, instance, wait), wait.query.dag_id, wait.query.task_ids or [None]
                    )
                case ForAnswer():
                    self._follow(_Waiter(run, instance, wait), run.info.dag_id, [instance.task.task_id])

    def _follow(self, waiter: _Waiter, dag_id: str, task_ids: Iterable[str | None]) -> None:
        for task_id in task_ids:
            self._by_subject.setdefault((dag_id, task_id), set()).add(waiter)
        self.unchecked.add(waiter)  # the awaited change may have come since the task checked

    def notice(self, event: Event) -> None:
        for waiter in self._by_subject.get((event.dag_id, event.task_id), ()):
            if isinstance(waiter.wait, ForStates):
                query = waiter.wait.query
                # A row may have begun to match the query or, if some matched before, have stopped matching.
                may_count = waiter.wait.seen or _among(event.state or "none", query.states)
                if may_count and _among(event.run_id, query.run_ids):
                    self.unchecked.add(waiter)
            elif event.type == "answer":
                self.unchecked.add(waiter)

    def tidy(self) -> None:
        kept = ((key, {w for w in waiters if w.still_waits}) for key, waiters in self._by_subject.items())
        self._by_subject = {key: waiters for key, waiters in kept if waiters}

    async def check(self) -> None:
        counts: dict[StateQuery, int] = {}
        for _ in range(min(len(self.unchecked), CHECKS_PER_TURN)):
            run, instance, wait = waiter = self.unchecked.pop()
            if not waiter.still_waits:
                continue
            if isinstance(wait, ForStates):
                if wait.query not in counts:
                    counts[wait.query] = len(await history.find_states(self._session, wait.query))
                is_over = counts[wait.query] != wait.seen
            else:  # A wait for a file is in `unchecked` only once the file has been found.
                is_over = isinstance(wait, ForFile) or await questions.is_answered(
                    self._session, instance.key, instance.try_number
                )
            if is_over:
                self._engine.wake(run, instance)

    async def look_for_files(self) -> NoReturn:
        while True:
            await self._has_files.wait()
            await asyncio.sleep(FILE_SECONDS)
            now = time.monotonic()
            self._files = {waiter: due for waiter, due in self._files.items() if waiter.still_waits}
            due = {w: w.wait for w, at in self._files.items() if at <= now and isinstance(w.wait, ForFile)}
            found = await asyncio.to_thread(self._found, due) if due else ()
            self._files |= {waiter: now + wait.every for waiter, wait in due.items()}
            if found:
                self.unchecked.update(found)
                self._wake_loop()
            if not self._files:
                self._has_files.clear()

    def _found(self, due: dict[_Waiter, ForFile]) -> list[_Waiter]:
        """The waiters to wake. A task that runs on another host is always woken, to look there for itself."""
        slot_group_of = self._engine.dispatcher.slot_group_of
        return [w for w, wait in due.items() if slot_group_of(w.instance.task) != LOCAL or self._exists(wait)]

    def _exists(self, wait: ForFile) -> bool:
        try:
            return matches_a_file(self._unseal(wait.pattern), recursive=wait.recursive)
        except (OSError, ValueError):
            return True  # the task will meet the same error, and can report it


def _among(value: str | None, wanted: tuple[str, ...] | None) -> bool:
    return wanted is None or value in wanted
