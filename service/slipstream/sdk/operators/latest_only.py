"""LatestOnlyOperator, which keeps catch-up and backfill runs from running its downstream tasks."""

from datetime import UTC, datetime

from slipstream.sdk.operators.branch import BaseBranchOperator
from slipstream.sdk.runtime.context import Context
from slipstream.sdk.runtime.instances import DagRun


class LatestOnlyOperator(BaseBranchOperator):
    """Skips its direct downstream tasks, unless the run is the newest scheduled one or a manual one."""

    ui_color = "#e9ffdb"

    def choose_branch(self, context: Context) -> list[str]:
        run: DagRun = context["dag_run"]
        if run.run_type == "manual" or _is_latest(run):
            return sorted(self.downstream_task_ids)
        self.log.info("A later run is due, so the downstream tasks are skipped")
        return []


def _is_latest(run: DagRun) -> bool:
    from slipstream.sdk.runtime.run_dates import following_tick

    following = following_tick(run)
    return following is None or datetime.now(UTC) <= following.end
