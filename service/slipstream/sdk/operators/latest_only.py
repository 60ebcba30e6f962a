"""A gate that keeps catch-up and backfill from running what follows it."""

from datetime import UTC, datetime

from slipstream.sdk.context import Context
from slipstream.sdk.instances import DagRun
from slipstream.sdk.operator import BaseOperator


class LatestOnlyOperator(BaseOperator):
    """Skips its direct downstream tasks, unless the run is the newest scheduled one or a manual one."""

    ui_color = "#e9ffdb"

    def execute(self, context: Context) -> list[str] | None:
        run: DagRun = context["dag_run"]
        if run.external_trigger or _is_latest(run):
            return sorted(self.downstream_task_ids)
        self.log.info("A later run is due, so the downstream tasks are skipped")
        context["ti"].skips.update(self.downstream_task_ids)
        return [] if run.habits.stores_skipping_choice or not self.downstream_task_ids else None


def _is_latest(run: DagRun) -> bool:
    from slipstream.sdk.run_dates import following_tick

    following = following_tick(run)
    return following is None or datetime.now(UTC) <= following.end
