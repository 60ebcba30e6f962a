"""Looks up earlier runs for tasks with `depends_on_past`, and does so again when those runs change."""

from slipstream.core.scheduling.depends_on_past import obstacle
from slipstream.core.scheduling.engine import Engine
from slipstream.core.scheduling.run import Run
from slipstream.core.states import FINISHED
from slipstream.protocol.events import Event
from slipstream.store.engine import history
from slipstream.store.postgres.db import Session


class History:
    def __init__(self, session: Session, engine: Engine) -> None:
        self._session, self._engine = session, engine
        self._waiting: dict[str, set[Run]] = {}
        self.unchecked: set[Run] = set()

    def watch(self, run: Run) -> None:
        if run.awaiting_past and not run.forgotten:
            self._waiting.setdefault(run.info.dag_id, set()).add(run)
            if run.past_unchecked:
                self.unchecked.add(run)

    def notice(self, event: Event) -> None:
        waiting = self._waiting.get(event.dag_id)
        if not waiting or (event.type == "task" and event.state not in FINISHED):
            return
        waiting -= {run for run in waiting if run.forgotten or not run.awaiting_past}
        for run in waiting:
            if run.key != event.run:
                run.past_changed(event.task_id)
                self.watch(run)

    async def look_back(self, run: Run, *, catchup: bool) -> None:
        if run.forgotten or not (instances := list(run.past_unchecked)):
            return
        tasks = {instance.task.task_id: instance.task for instance in instances}
        pasts = await history.look_back(self._session, run, tasks.values(), catchup=catchup)
        reasons = {}
        for instance in filter(run.awaiting_past.__contains__, instances):
            found = obstacle(instance.task, pasts.get(instance.task.task_id))
            reason = f"it depends on the past, and {found}" if found else None
            if reason and reason != instance.error:
                reasons[instance.key] = reason
            instance.error = reason
            self._engine.past_looked_up(run, instance, met=found is None)
        if reasons:
            await history.save_blockers(self._session, reasons)
