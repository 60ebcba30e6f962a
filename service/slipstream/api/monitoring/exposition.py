"""Each metric's name, meaning and value."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from itertools import accumulate

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from slipstream.api.admin.pools import get_pools
from slipstream.api.framework.paging import Page
from slipstream.api.framework.sockets import Clients
from slipstream.api.monitoring.run_counters import BOUNDS, LABELS_AT_MOST, Totals
from slipstream.core.states import FINISHED, TaskState
from slipstream.services.context import Context
from slipstream.store.engine import leadership
from slipstream.store.maintenance import sizes
from slipstream.store.reads import metrics, why
from slipstream.store.tables.pools import POOLS
from slipstream.store.tables.webhooks import WEBHOOKS

LAG_OVER = timedelta(minutes=1)
_UNFINISHED = ["none", *(state for state in TaskState if state not in FINISHED)]
_PROCESS = ProcessCollector(registry=None)


class _Ready(Collector):
    def __init__(self, *parts: Iterable[Metric]) -> None:
        self._parts = parts

    def collect(self) -> Iterator[Metric]:
        for part in self._parts:
            yield from part


async def respond(context: Context, totals: Totals, clients: Clients) -> web.Response:
    ready = _Ready(
        await _scheduling(context),
        await _pools(context),
        await _slot_groups(context),
        await _webhooks(context),
        _endings(totals),
        _of_this_server(clients),
    )
    body = await asyncio.to_thread(generate_latest, ready)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"slipstream_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"slipstream_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


async def _scheduling(context: Context) -> list[Metric]:
    db, now = context.database.api, context.now()
    beat, state = await leadership.last_heartbeat(db), await metrics.present_state(db, now, LAG_OVER)
    tasks = {row["state"]: row for row in await metrics.unfinished_tasks(db)}

    def overdue(due: datetime | None) -> float:
        return max(0, (now - due).total_seconds()) if due else 0

    return [
        _gauge(
            "heartbeat_age_seconds",
            "Time since the leading scheduler's loop last beat.",
            beat.age.total_seconds() if beat else float("inf"),
        ),
        _gauge(
            "loop_lag_seconds", "The longest delay of a beat in the last minute.", state["lag_seconds"] or 0
        ),
        _gauges(
            "overdue_seconds",
            "For how long the oldest work that is due has not begun.",
            "kind",
            {
                "tick": overdue(state["first_tick"]) if context.settings.use_job_schedule else 0,
                "run": overdue(state["first_run"]),
                "task": max((overdue(row["first_due"]) for row in tasks.values()), default=0),
            },
        ),
        _gauges(
            "runs",
            "Runs that are due to start, or under way.",
            "state",
            {"queued": state["queued_runs"], "running": state["running_runs"]},
        ),
        _gauges(
            "tasks",
            "Unfinished task instances of running runs.",
            "state",
            {name: tasks[name]["count"] if name in tasks else 0 for name in _UNFINISHED},
        ),
        _gauges(
            "callback_jobs",
            "Sets of callbacks that are owed, and get a process of their own.",
            "state",
            {"pending": state["pending_callbacks"], "running": state["running_callbacks"]},
        ),
        _gauge("parallelism", "How many tasks this server runs at once.", context.settings.parallelism),
        _gauges(
            "dags",
            "DAGs in the folder.",
            "state",
            {"active": state["active_dags"], "paused": state["paused_dags"]},
        ),
        _gauge("import_errors", "Files and timetables that fail to load.", state["import_errors"]),
        _gauges(
            "stored_bytes", "The size of the tables and of the logs.", "part", await sizes.read_sizes(db)
        ),
    ]


async def _pools(context: Context) -> list[Metric]:
    listed = await get_pools(context, Page(context.database.api, POOLS, {}, limit=LABELS_AT_MOST))
    pools = {pool["name"]: pool for pool in listed["pools"]}
    sizes = {name: pool["slots"] if pool["slots"] >= 0 else float("inf") for name, pool in pools.items()}
    used = {name: pool["occupied_slots"] for name, pool in pools.items()}
    wanted = {name: pool["scheduled_slots"] for name, pool in pools.items()}
    return [
        _gauges("pool_slots", "A pool's size.", "pool", sizes),
        _gauges("pool_used_slots", "Slots that tasks hold.", "pool", used),
        _gauges("pool_wanted_slots", "Slots that ready tasks wait for.", "pool", wanted),
    ]


async def _slot_groups(context: Context) -> list[Metric]:
    if not (leader_status := await why.read_leader_status(context.database.api)):
        return []
    usable: dict[str, float] = {
        name: float(name not in leader_status.troubles) for name in leader_status.executors if name != "local"
    }
    slots = {
        slot_group.queue: size
        for slot_group, size in leader_status.slots[:LABELS_AT_MOST]
        if slot_group.queue
    }
    return [
        _gauges("executor_up", "Whether tasks can be sent to it.", "executor", usable),
        _gauges("queue_slots", "The slots of the workers that serve a Celery queue.", "queue", slots),
        _gauge("workers", "Celery workers that hold a lease.", leader_status.workers),
    ]


async def _webhooks(context: Context) -> list[Metric]:
    rows = {str(row["id"]): row for row in await WEBHOOKS.rows(context.database.api, {})}
    if not rows:
        return []
    enabled = {key: float(row["disabled_reason"] is None) for key, row in rows.items()}
    pending = {key: row["pending"] for key, row in rows.items()}
    families = [
        _gauges("webhook_enabled", "Whether it is sent.", "webhook", enabled),
        _gauges("webhook_pending", "Deliveries that wait for an attempt.", "webhook", pending),
    ]
    for column, meaning in (
        ("successes", "Attempts that the receiver accepted."),
        ("failed_attempts", "Attempts that failed."),
        ("failures", "Deliveries that were given up."),
    ):
        families.append(
            counter := CounterMetricFamily(f"slipstream_webhook_{column}", meaning, labels=["webhook"])
        )
        for key, row in rows.items():
            counter.add_metric([key], row[column])
    return families


def _endings(totals: Totals) -> Iterator[Metric]:
    for name, meaning, kind, states in (
        ("run_successes", "Runs that succeeded.", "run", ["success"]),
        ("run_failures", "Runs that failed.", "run", ["failed"]),
        ("task_failures", "Task instances that failed, with no retry left.", "task", ["failed"]),
        ("task_retries", "Tries that failed, and will be followed by another.", "task", ["up_for_retry"]),
        ("callback_successes", "Callbacks that returned.", "callback", ["success"]),
        ("callback_failures", "Callbacks that raised, or whose process ended.", "callback", ["failed"]),
        ("missed_deadlines", "SLAs and deadlines that were missed.", "alert", ["sla", "deadline"]),
    ):
        counter = CounterMetricFamily(f"slipstream_{name}", meaning, labels=["dag_id"])
        # A counter at 0 is exported too, or increase() would miss a DAG's first event.
        for dag_id in totals.dags:
            counter.add_metric([dag_id], sum(totals.counts[kind, state, dag_id] for state in states))
        yield counter
    bounds = [floatToGoString(bound) for bound in (*BOUNDS, float("inf"))]  # type: ignore[no-untyped-call]
    for kind, meaning in (("run", "How long runs took."), ("task", "How long tries took.")):
        histogram = HistogramMetricFamily(f"slipstream_{kind}_duration_seconds", meaning, labels=["state"])
        for state in ("success", "failed"):
            durations = totals.durations[kind, state]
            counts = accumulate(durations.buckets[index] for index in range(len(bounds)))
            histogram.add_metric([state], list(zip(bounds, counts, strict=True)), durations.seconds)
        yield histogram


def _of_this_server(clients: Clients) -> Iterator[Metric]:
    yield _gauge("stream_clients", "Clients that follow events or logs.", clients.count)
    yield CounterMetricFamily("slipstream_dropped_clients", "Clients that did not read.", clients.dropped)
    yield from _PROCESS.collect()
