"""A DAG's current record on the server, with defaults filled in for what its file left out."""

import re
from datetime import UTC, datetime

from msgspec import Struct

from slipstream.common import limits
from slipstream.common.errors import InvalidError
from slipstream.core.dag.dialects import DIALECT_DEFAULTS, Dialect
from slipstream.core.dag.spec import DagSpec
from slipstream.core.reasons import Reason
from slipstream.core.settings import Settings
from slipstream.core.states import RunType
from slipstream.core.timetables.schedules import Advance, Cron, Custom, Delta, Every, Never, Schedule, Tick

# Run ids end up in commands and paths, so they hold nothing that a shell reads as code.
_RUN_ID = re.compile(rf"[\w.~:+-]{{1,{limits.ID_LENGTH}}}")
_ZERO_WIDTH = (
    "its tasks read data_interval_start and data_interval_end, but its intervals have zero width, so a load "
    "between the two selects nothing. Use CronDataIntervalTimetable or DeltaDataIntervalTimetable."
)


class Dag(Struct, kw_only=True):
    dag_id: str
    file: str
    version: int
    spec: DagSpec  # from the newest parse, without its tasks
    dialect: Dialect
    dialect_reason: str
    dialect_settled: bool  # False while files that may show an Airflow version are still being parsed
    is_paused: bool
    pause_reason: str | None
    is_stale: bool
    last_tick: Tick | None
    next_tick: Tick | None
    planned_under: str | None  # the schedule that `next_tick` came from
    ticked_under: str | None  # the schedule that `last_tick` came from
    skip_due_at: datetime | None  # ticks that were due by then are to be dropped
    schedule_error: str | None

    @property
    def schedule(self) -> Schedule:
        return schedule_of(self.spec, self.dialect)

    def catchup(self, settings: Settings) -> bool:
        if self.spec.catchup is not None:
            return self.spec.catchup
        if settings.catchup_by_default is not None and self.dialect is not Dialect.NATIVE:
            return settings.catchup_by_default
        return DIALECT_DEFAULTS[self.dialect].catchup_by_default

    def schedules_intervals(self, settings: Settings) -> bool:
        if settings.create_cron_data_intervals is not None and self.dialect is not Dialect.NATIVE:
            return settings.create_cron_data_intervals
        return DIALECT_DEFAULTS[self.dialect].schedules_intervals

    def reads_empty_interval(self, settings: Settings) -> bool:
        schedule = self.schedule
        if not (self.spec.reads_interval and isinstance(schedule, Cron | Every)) or schedule.covers:
            return False
        return schedule.style == "trigger" if schedule.style else not self.schedules_intervals(settings)

    def warnings(self, settings: Settings) -> tuple[str, ...]:
        return self.spec.warnings + ((_ZERO_WIDTH,) if self.reads_empty_interval(settings) else ())

    def schedule_key(self, settings: Settings) -> str:
        return f"{self.schedule!r} {self.schedules_intervals(settings)}"

    @property
    def _never_unpaused(self) -> bool:
        return self.is_paused and self.last_tick is None

    def plan_key(self, settings: Settings) -> str:
        """A key that changes whenever something changes that could move the next tick."""
        spec, code = self.spec, self.version if isinstance(self.spec.schedule, Custom) else None
        bounds = f"{spec.start_date} {spec.end_date} {self.catchup(settings)}"
        return f"{self.schedule_key(settings)} {bounds} {self._never_unpaused} {code}"

    def is_due(self, now: datetime) -> bool:
        return self.next_tick is not None and self.next_tick.run_after <= now

    def blocker(self, settings: Settings) -> Reason | None:
        """Why neither the schedule nor an asset event may create a run of this DAG, or None if they may."""
        if self.is_stale:
            return Reason.REMOVED
        if not self.dialect_settled:
            return Reason.DIALECT_UNSETTLED
        if self.is_paused:
            return Reason.PAUSED
        return None if settings.use_job_schedule else Reason.SCHEDULES_OFF

    def tick_blocker(self, now: datetime, room: int) -> Reason | None:
        """Why the next tick gets no run now, given that `room` more runs are allowed. None if it gets one."""
        if self.next_tick is None:
            return Reason.NO_SCHEDULE if isinstance(self.schedule, Never) else Reason.SCHEDULE_ENDED
        if not self.is_due(now):
            return Reason.NOT_DUE
        return None if room > 0 else Reason.MAX_ACTIVE_RUNS

    def question(self, settings: Settings, now: datetime, room: int) -> Advance:
        is_plan_current = self.planned_under == self.plan_key(settings) and not self._never_unpaused
        return Advance(
            last=self.last_tick,
            earliest=self.spec.start_date,
            latest=self.spec.end_date,
            catchup=self.catchup(settings),
            now=now,
            room=room,
            expected=self.next_tick if is_plan_current else None,
        )

    def run_id(self, run_type: RunType, logical_date: datetime | None, run_after: datetime) -> str:
        by_date = DIALECT_DEFAULTS[self.dialect].names_runs_by_logical_date
        named_after = logical_date if logical_date and by_date else run_after
        prefix = "dataset_triggered" if by_date and run_type is RunType.ASSET_TRIGGERED else run_type
        return f"{prefix}__{named_after.astimezone(UTC).isoformat()}"


def schedule_of(spec: DagSpec, dialect: Dialect) -> Schedule:
    if spec.schedule is not None:
        return spec.schedule
    if spec.assets:
        return Never()
    return (
        Every(Delta(24 * 60 * 60))
        if DIALECT_DEFAULTS[dialect].daily_by_default and spec.start_date
        else Never()
    )


def check_run_id(run_id: str) -> None:
    if not _RUN_ID.fullmatch(run_id) or ".." in run_id or run_id in (".", "~"):
        raise InvalidError(
            "dag_run_id", f"use 1 to {limits.ID_LENGTH} letters, digits and _ . ~ : + -, without '..'"
        )
    if run_id.startswith((f"{RunType.SCHEDULED}__", f"{RunType.BACKFILL}__")):
        raise InvalidError("dag_run_id", f"ids that begin with {run_id.partition('__')[0]}__ are reserved")
