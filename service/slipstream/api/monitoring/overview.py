"""The overview routes: what is failing, running and late, and the DAGs with their recent runs."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Generic, TypedDict, TypeVar

import asyncpg
import msgspec
from msgspec import Meta

from slipstream.api.dags.dags import complete_filters
from slipstream.api.dags.schemas import DagName, DagResponse, dag_name, show_dag
from slipstream.api.framework.paging import Counted, Page
from slipstream.api.framework.routing import Routes
from slipstream.api.monitoring.monitor import STALE_AFTER
from slipstream.api.runs.schemas import Times, show_end, times_of
from slipstream.core.access import Action
from slipstream.core.states import RunState
from slipstream.protocol.calls import AskPerson
from slipstream.services.context import Context
from slipstream.store.engine import leadership
from slipstream.store.reads import overview

T = TypeVar("T")
routes = Routes()
LATE_AFTER = timedelta(minutes=1)
FAILURE_WINDOW = timedelta(days=1)


class Some(TypedDict, Generic[T]):
    total: int
    first: list[T]


def _some(rows: Sequence[asyncpg.Record], show: Callable[[asyncpg.Record], T]) -> Some[T]:
    return {"total": rows[0]["total"] if rows else 0, "first": [show(row) for row in rows]}


class FailedRun(DagName):
    dag_run_id: str
    end_date: datetime
    task_id: str | None
    map_index: int | None
    reason: str | None


class RunningRun(DagName):
    dag_run_id: str
    start_date: datetime
    tasks: int
    finished: int


class LateRun(DagName):
    dag_run_id: str | None
    due_at: datetime


class OpenQuestion(DagName):
    dag_run_id: str
    task_id: str
    map_index: int
    subject: str
    asked_at: datetime


class Overview(TypedDict):
    failing: Some[FailedRun]
    running: Some[RunningRun]
    late: Some[LateRun]
    questions: Some[OpenQuestion]
    seconds_until_late: float | None
    scheduler_is_down: bool
    dag_count: int
    dags_folder: str


@routes.get("/api/v2/overview", Action.READ_DAGS)
async def get_overview(context: Context, limit: Annotated[int, Meta(ge=1, le=100)] = 5) -> Overview:
    """A DAG is failing if a run failed in the last day, or none has succeeded since one did. It is late if
    a run that was due over a minute ago has not started, which may next be so after `seconds_until_late`."""
    mask, by_schedule = context.secrets.mask, context.settings.use_job_schedule
    late_before = context.now() - LATE_AFTER

    def failed(row: asyncpg.Record) -> FailedRun:
        end = show_end(context, row)
        assert end["ending"]
        return {
            **dag_name(row),
            "dag_run_id": row["run_id"],
            "end_date": row["ended_at"],
            "task_id": end["ending"]["task_id"],
            "map_index": end["ending"]["map_index"],
            "reason": end["ending"]["error"] or end["reason"],
        }

    def question(row: asyncpg.Record) -> OpenQuestion:
        return {
            **dag_name(row),
            "dag_run_id": row["run_id"],
            "task_id": row["task_id"],
            "map_index": row["map_index"],
            "subject": mask(msgspec.json.decode(row["asked"], type=AskPerson).subject),
            "asked_at": row["asked_at"],
        }

    async with context.database.api.acquire() as db:
        beat = await leadership.last_heartbeat(db)
        due = await overview.next_due(db, late_before, by_schedule=by_schedule)
        return {
            "failing": _some(await overview.failing(db, FAILURE_WINDOW, limit), failed),
            "running": _some(await overview.running(db, limit), _running),
            "late": _some(await overview.late(db, late_before, limit, by_schedule=by_schedule), _late),
            "questions": _some(await overview.open_questions(db, limit), question),
            "seconds_until_late": (due - late_before).total_seconds() + 1 if due else None,
            "scheduler_is_down": beat is not None and beat.age > STALE_AFTER,
            "dag_count": await overview.SUMMARIES.count(db, {"exclude_stale": True}),
            "dags_folder": str(context.settings.dags),
        }


def _running(row: asyncpg.Record) -> RunningRun:
    return {
        **dag_name(row),
        "dag_run_id": row["run_id"],
        "start_date": row["started_at"],
        "tasks": row["instances"],
        "finished": row["finished"],
    }


def _late(row: asyncpg.Record) -> LateRun:
    return {**dag_name(row), "dag_run_id": row["run_id"], "due_at": row["due_at"]}


class RunSummary(Times):
    dag_run_id: str
    state: RunState
    run_after: datetime


class DagSummary(DagResponse):
    recent_runs: list[RunSummary]


class DagSummaryList(Counted):
    dags: list[DagSummary]


@routes.get("/api/v2/overview/dags", Action.READ_DAGS)
async def list_dag_summaries(context: Context, page: Annotated[Page, overview.SUMMARIES]) -> DagSummaryList:
    """As the list of DAGs, with each one's last runs. `search` looks in ids, names, tags and owners."""
    complete_filters(page, "any")
    rows, total = await page.read()
    runs: dict[str, list[RunSummary]] = {row["dag_id"]: [] for row in rows}
    for run in await overview.recent_runs(page.db, list(runs)):
        runs[run["dag_id"]].append(
            {
                "dag_run_id": run["run_id"],
                "state": run["state"],
                "run_after": run["run_after"],
                **times_of(run),
            }
        )
    shown: list[DagSummary] = [{**show_dag(row, context), "recent_runs": runs[row["dag_id"]]} for row in rows]
    return {"dags": shown, "total_entries": total}
