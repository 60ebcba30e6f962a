"""A parsed DAG as plain data. It is stored as JSON, so a new field needs a default."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from slipstream.core.dag.assets import AssetUse, Condition
from slipstream.core.dag.dialects import Choice
from slipstream.core.dag.mapping import Expansion
from slipstream.core.slot_groups import ExecutorName
from slipstream.core.states import TriggerRule, WeightRule
from slipstream.core.timetables.schedules import Schedule

CallbackKind = Literal["success", "failure", "retry", "skipped"]
AlertKind = Literal["sla", "deadline"]


class Deadline(Struct, frozen=True):
    """A run that has not ended `seconds` after the reference raises an alert."""

    reference: Literal["queued_at", "logical_date", "fixed"]
    seconds: float
    fixed: datetime | None = None


class RateLimit(Struct, frozen=True):
    """At most this many runs start within any span of this many seconds."""

    starts: int
    seconds: float


class GroupSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    group_id: str
    parent: str | None = None
    display_name: str | None = None
    tooltip: str = ""


class TaskSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Durations are in seconds, and dates in UTC."""

    task_id: str
    operator: str  # as shown to people: BashOperator, @task
    class_path: str
    downstream: tuple[str, ...] = ()  # sorted
    edge_labels: dict[str, str] = {}  # by downstream task id
    trigger_rule: TriggerRule = TriggerRule.ALL_SUCCESS
    empty: bool = False  # nothing to run, so it needs no process
    group: str | None = None  # the innermost
    expansion: Expansion | None = None
    may_skip: Literal["children", "descendants"] | None = None  # which tasks `Outcome.skips` may name
    role: Literal["setup", "teardown"] | None = None
    fails_run: bool = False  # a teardown's on_failure_fail_dagrun
    sla: float | None = None
    outlets: tuple[str, ...] = ()  # asset keys, to show
    retries: int = 0
    retry_delay: float = 300
    retry_backoff: float = 0  # the factor by which the delay grows; 0 keeps it constant
    max_retry_delay: float | None = None
    execution_timeout: float | None = None
    priority_weight: int = 1
    weight_rule: WeightRule = WeightRule.DOWNSTREAM
    depends_on_past: bool = False
    ignore_first_depends_on_past: bool | None = None  # None: the dialect decides
    wait_for_past_depends_before_skipping: bool = False
    wait_for_downstream: bool = False
    start_date: datetime | None = None  # only where it differs from the DAG's
    end_date: datetime | None = None
    max_active_tis_per_dag: int | None = None
    max_active_tis_per_dagrun: int | None = None
    # It is deferred in Slipstream where in Airflow it would keep running, so it still counts against limits.
    limited_while_deferred: bool = False
    callbacks: tuple[CallbackKind, ...] = ()
    pool: str = "default_pool"
    pool_slots: int = 1
    queue: str = "default"
    executor: ExecutorName | None = None
    executor_config: str = "{}"  # JSON: what it changes in its Pod
    owner: str = "airflow"
    display_name: str | None = None
    doc_md: str | None = None
    template_fields: tuple[str, ...] = ()
    ui_color: str = "#fff"
    ui_fgcolor: str = "#000"


class DagSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`schedule`, `catchup` and `paused_upon_creation` are None when the file left them out."""

    dag_id: str
    line: int | None = None  # where the DAG file makes it
    tasks: tuple[TaskSpec, ...] = ()  # upstream before downstream, in a repeatable order
    dialect: Choice | None = None  # from its argument or its file
    dialect_declared: bool = False  # by argument, which says nothing about the other files
    schedule: Schedule | None = None
    catchup: bool | None = None
    reads_interval: bool = False  # its tasks name both ends of the data interval
    assets: Condition | None = None  # it also runs whenever this condition is met
    watched_assets: tuple[str, ...] = ()  # the keys among those whose assets have watchers
    asset_uses: tuple[AssetUse, ...] = ()
    groups: tuple[GroupSpec, ...] = ()
    fail_fast: bool = False
    reuse_process: bool = False
    deadlines: tuple[Deadline, ...] = ()
    timezone: str = "UTC"
    start_date: datetime | None = None  # the earliest of the DAG's and its tasks'
    end_date: datetime | None = None  # the latest of them
    paused_upon_creation: bool | None = None
    max_active_runs: int = 16
    max_active_runs_per_key: int | None = None
    run_rate_limit: RateLimit | None = None
    max_active_tasks: int = 16
    max_consecutive_failed_runs: int = 0
    run_timeout: float | None = None
    callbacks: tuple[CallbackKind, ...] = ()
    params: str = "{}"  # JSON: name -> {"value", "description", "schema"}
    display_name: str | None = None
    description: str | None = None
    doc_md: str | None = None
    tags: tuple[str, ...] = ()
    default_args: str = "{}"  # JSON, of those that cannot hold a secret
    native_templates: bool = False
    template_searchpath: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def tasks_in(self, group_id: str) -> list[str]:
        """The ids of the tasks in a task group, including those in its nested groups."""
        groups = [group_id]
        for outer in groups:
            groups += [group.group_id for group in self.groups if group.parent == outer]
        within = set(groups)
        return [task.task_id for task in self.tasks if task.group in within]
