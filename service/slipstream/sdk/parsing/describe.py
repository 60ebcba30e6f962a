"""Converts a DAG into a DagSpec, the plain data that the server works from."""

import json
import os
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import get_args

from slipstream.common.words import storable
from slipstream.core.dag.dialects import Choice, Dialect
from slipstream.core.dag.mapping import Expansion
from slipstream.core.dag.spec import CallbackKind, DagSpec, GroupSpec, RateLimit, TaskSpec
from slipstream.core.slot_groups import executor_named
from slipstream.core.states import TriggerRule, WeightRule
from slipstream.core.timetables.schedules import Continuous, Cron, Custom, Every, Never, Schedule
from slipstream.sdk.alerts import dispatch
from slipstream.sdk.alerts.callbacks import callbacks_of
from slipstream.sdk.assets.events import outlet_keys
from slipstream.sdk.assets.uses import asset_uses
from slipstream.sdk.authoring import checks
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.authoring.graph import in_order
from slipstream.sdk.authoring.groups import TaskGroup
from slipstream.sdk.authoring.mapped import MappedOperator
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.exceptions import ParamValidationError
from slipstream.sdk.params import ParamsDict
from slipstream.sdk.parsing import executor_config
from slipstream.sdk.parsing.notices import grouped, warnings_for
from slipstream.sdk.parsing.usage import reads_interval
from slipstream.sdk.templating.rendering import field_names
from slipstream.sdk.timetables import Timetable

_COMMON_DEFAULTS = (
    *("owner", "retries", "retry_delay", "retry_exponential_backoff", "max_retry_delay", "execution_timeout"),
    *(
        "depends_on_past",
        "wait_for_downstream",
        "trigger_rule",
        "pool",
        "pool_slots",
        "queue",
        "priority_weight",
    ),
    *("email_on_failure", "email_on_retry"),
)

# These two imports decide the dialect even if the DAG's arguments suggest another.
IMPORTS_NATIVE = Choice(Dialect.NATIVE, "it imports DAG from slipstream")
IMPORTS_SDK = Choice(Dialect.AIRFLOW3, "it imports airflow.sdk")


def describe(dag: DAG, file: str, shown: Choice | None) -> DagSpec:
    """Check a DAG of `file`, whose imports show the dialect `shown`. An error has the DAG's `lineno`."""
    try:
        return _describe(dag, shown)
    except Exception as error:
        error.add_note(f"in the DAG {dag.dag_id!r} of {file}")
        dag._sdk_located(error)
        raise


def _describe(dag: DAG, shown: Choice | None) -> DagSpec:
    checks.identifier(dag.dag_id, "dag_id")
    checks.check_dag(dag)
    for name, task in list(dag.task_dict.items()):
        if task.task_id != name:
            raise ValueError(f"the task {name!r} was renamed to {task.task_id!r} after it joined the DAG")
        try:
            checks.identifier(name, "task_id")
            checks.check_task(task)
            task.set_xcomargs_dependencies()  # a field may have been assigned since the task was made
            checks.check_flow(task)
        except Exception as error:
            error.add_note(f"in the task {name!r}")
            raise
    checks.check_edges(sum(len(task.downstream_task_ids) for task in dag.task_dict.values()))
    tasks = in_order(dag.task_dict)
    checks.check_skips(tasks)
    choice = _dialect(dag, tasks, shown)
    dialect = choice.dialect if choice else None
    start, end = _span(dag, tasks)
    schedule = dag._sdk_schedule_data()
    timed = dialect == Dialect.AIRFLOW2 if schedule is None else not isinstance(schedule, Never)
    params = ParamsDict(dag.params)
    pod_configs = {task.task_id: executor_config.read(task) for task in tasks}
    warnings = [
        *_check_schedule(dag, schedule, dialect, start, end),
        *_check_params(params, scheduled=timed or dag._sdk_asset_condition is not None),
        *warnings_for(dag, tasks),
        *grouped({task_id: one.warnings for task_id, one in pod_configs.items()}),
    ]
    return DagSpec(
        dag_id=dag.dag_id,
        line=dag._sdk_line,
        tasks=tuple(_task_spec(task, dialect, start, end, pod_configs[task.task_id].text) for task in tasks),
        dialect=choice,
        dialect_declared=dag._sdk_dialect is not None,
        schedule=schedule,
        reads_interval=isinstance(schedule, Cron | Every) and reads_interval(dag),
        catchup=_flag(dag.catchup),
        assets=dag._sdk_asset_condition,
        watched_assets=dag._sdk_watched_assets,
        asset_uses=asset_uses(dag.schedule, tasks),
        groups=tuple(map(_group_spec, dag.task_group_dict.values())),
        fail_fast=bool(dag.fail_fast),
        reuse_process=bool(dag.reuse_process),
        deadlines=dispatch.deadlines_of(dag),
        timezone=dag._sdk_zone_name,
        start_date=start,
        end_date=end,
        paused_upon_creation=_flag(dag.is_paused_upon_creation),
        max_active_runs=dag.max_active_runs,
        max_active_runs_per_key=dag.max_active_runs_per_key,
        run_rate_limit=RateLimit(rate[0], rate[1].total_seconds()) if (rate := dag.run_rate_limit) else None,
        max_active_tasks=dag.max_active_tasks,
        max_consecutive_failed_runs=dag.max_consecutive_failed_dag_runs,
        run_timeout=_seconds(dag.dagrun_timeout),
        callbacks=_callbacks(dag),
        params=params.described(),
        display_name=_text(dag.dag_display_name) if dag.dag_display_name != dag.dag_id else None,
        description=_text(dag.description),
        doc_md=_text(_documentation(dag)),
        tags=tuple(sorted(set(map(storable, dag.tags)))),
        default_args=_shown_defaults(dag),
        native_templates=bool(dag.render_template_as_native_obj),
        template_searchpath=tuple(storable(str(path)) for path in dag.template_searchpath),
        warnings=tuple(map(storable, warnings)),
    )


def _shown_defaults(dag: DAG) -> str:
    """The `default_args` to display.

    Only those of BaseOperator are shown, since a provider's arguments may hold a password.
    """
    shown = {name: dag.default_args[name] for name in _COMMON_DEFAULTS if name in dag.default_args}
    return json.dumps(
        {name: value if isinstance(value, int | None) else str(value) for name, value in shown.items()}
    )


def _dialect(dag: DAG, tasks: Sequence[BaseOperator], shown: Choice | None) -> Choice | None:
    if dag._sdk_dialect:
        return Choice(dag._sdk_dialect, "its dialect argument says so")
    if shown in (IMPORTS_NATIVE, IMPORTS_SDK):
        return shown
    return next(filter(None, [dag._sdk_version_shown, *(task._sdk_version_shown for task in tasks)]), shown)


def _span(dag: DAG, tasks: Sequence[BaseOperator]) -> tuple[datetime | None, datetime | None]:
    """The dates between which any task can run."""
    start = min(filter(None, [dag._sdk_start_utc, *(task._sdk_start_utc for task in tasks)]), default=None)
    if not all(task._sdk_end_utc for task in tasks):
        return start, dag._sdk_end_utc
    return start, max(filter(None, [dag._sdk_end_utc, *(task._sdk_end_utc for task in tasks)]), default=None)


def _check_schedule(
    dag: DAG, schedule: Schedule | None, dialect: Dialect | None, start: datetime | None, end: datetime | None
) -> list[str]:
    """Raises for a schedule that cannot work, and returns warnings for one that may never start a run."""
    if schedule is None or isinstance(schedule, Never):
        return []
    if isinstance(schedule, Cron | Every):
        from slipstream.core.timetables import check

        check(schedule)
    limit = 1 if isinstance(schedule, Continuous) else None
    if isinstance(dag._sdk_time_schedule, Timetable):
        dag._sdk_time_schedule.validate()
        limit = dag._sdk_time_schedule.active_runs_limit or limit
    if limit and dag.max_active_runs > limit:
        raise ValueError(f"this schedule needs max_active_runs={limit}")
    if start is None:
        if dag.catchup or dialect == Dialect.AIRFLOW2:
            raise ValueError(f"a DAG with {'catchup' if dag.catchup else 'a schedule'} needs a start_date")
        if dialect is None and not isinstance(schedule, Custom):
            return ["it has a schedule but no start_date, which the airflow2 dialect needs"]
    elif end and end < start:
        return ["its end_date is before its start_date, so no run is scheduled"]
    return []


def _task_spec(
    task: BaseOperator, dialect: Dialect | None, start: datetime | None, end: datetime | None, pod_config: str
) -> TaskSpec:
    backoff = task.retry_exponential_backoff or 0
    if backoff is True or (backoff and dialect == Dialect.AIRFLOW2):
        backoff = 2
    has_code = (
        task.on_execute_callback
        or task.on_success_callback
        or task._pre_execute_hook
        or task._post_execute_hook
        or task.outlets
        or task._sdk_is_mapped_over
    )
    fields = field_names(task.operator_class.template_fields if task.is_mapped else task.template_fields)
    return TaskSpec(
        task_id=task.task_id,
        operator=storable(task.operator_name),
        class_path=f"{task.operator_class.__module__}.{task.task_type}",
        downstream=tuple(sorted(task.downstream_task_ids)),
        edge_labels={
            name: storable(label)
            for name, label in sorted(task.dag._sdk_edge_labels.get(task.task_id, {}).items())
        },
        trigger_rule=TriggerRule(task.trigger_rule),
        empty=task.inherits_from_empty_operator and not has_code,
        group=task.task_group.group_id if task.task_group else None,
        expansion=_expansion(task),
        may_skip=getattr(task, "_sdk_may_skip", None),
        role="setup" if task.is_setup else "teardown" if task.is_teardown else None,
        fails_run=bool(task.on_failure_fail_dagrun),
        sla=_seconds(task.sla),
        outlets=tuple(outlet_keys(task)),
        retries=task.retries,
        retry_delay=task.retry_delay.total_seconds(),
        retry_backoff=backoff,
        max_retry_delay=_seconds(task.max_retry_delay),
        execution_timeout=_seconds(task.execution_timeout),
        priority_weight=task.priority_weight,
        weight_rule=WeightRule(task.weight_rule),
        depends_on_past=bool(task.depends_on_past or task.wait_for_downstream),
        ignore_first_depends_on_past=_flag(task.ignore_first_depends_on_past),
        wait_for_past_depends_before_skipping=bool(task.wait_for_past_depends_before_skipping),
        wait_for_downstream=bool(task.wait_for_downstream),
        start_date=task._sdk_start_utc if task._sdk_start_utc != start else None,
        end_date=task._sdk_end_utc if task._sdk_end_utc != end else None,
        max_active_tis_per_dag=task.max_active_tis_per_dag,
        max_active_tis_per_dagrun=task.max_active_tis_per_dagrun,
        limited_while_deferred=_is_limited_while_deferred(task),
        callbacks=_callbacks(task),
        pool=storable(task.pool),
        pool_slots=task.pool_slots,
        queue=storable(task.queue or "default"),
        executor=executor_named(str(task.executor)),
        executor_config=pod_config,
        owner=storable(task.owner),
        display_name=_text(task.task_display_name) if task.task_display_name != task.task_id else None,
        doc_md=_text(task.doc_md or task.doc or task.doc_rst or task.doc_yaml or task.doc_json),
        template_fields=tuple(sorted(fields) if isinstance(fields, set | frozenset) else fields),
        ui_color=storable(task.ui_color),
        ui_fgcolor=storable(task.ui_fgcolor),
    )


def _is_limited_while_deferred(task: BaseOperator) -> bool:
    if not getattr(task.operator_class, "_sdk_limited_while_waiting", False):
        return False
    if given := getattr(task, "partial_kwargs", None):
        return not (given["default_args"] | given).get("deferrable")
    return not getattr(task, "deferrable", False)


def _callbacks(holder: DAG | BaseOperator) -> tuple[CallbackKind, ...]:
    return tuple(kind for kind in get_args(CallbackKind) if callbacks_of(holder, kind))


def _documentation(dag: DAG) -> object:
    """`doc_md` may name a Markdown file beside the DAG's."""
    if isinstance(dag.doc_md, str) and dag.doc_md.endswith(".md"):
        path = os.path.join(dag.folder, dag.doc_md)
        if os.path.isfile(path):
            with open(path, encoding="utf-8", errors="replace") as file:
                return file.read()
    return dag.doc_md


def _expansion(task: BaseOperator) -> Expansion | None:
    group = task.get_closest_mapped_task_group()
    expand_input = (
        group._sdk_expand_input if group else task.expand_input if isinstance(task, MappedOperator) else None
    )
    if expand_input is None:
        return None
    if expand_input.from_tasks and task.trigger_rule == TriggerRule.ALWAYS:
        raise ValueError(
            f"the task {task.task_id!r} is mapped over another's output, so its trigger rule cannot be always"
        )
    return Expansion(
        str(group.group_id) if group else task.task_id, expand_input.length, of_group=bool(group)
    )


def _group_spec(group: TaskGroup) -> GroupSpec:
    return GroupSpec(
        group_id=str(group.group_id),
        parent=group.parent_group.group_id if group.parent_group else None,
        display_name=_text(group.group_display_name),
        tooltip=_text(group.tooltip) or "",
    )


def _check_params(params: ParamsDict, *, scheduled: bool) -> Iterator[str]:
    """Check the params' defaults, and yield warnings.

    A scheduled run has no conf, so it needs valid defaults. In a DAG with no schedule, an invalid default
    makes its param required.
    """
    for name, param in params.declared.items():
        if problem := param.problem():
            if scheduled:
                raise ParamValidationError(
                    f"a DAG with a schedule needs a valid default for {name!r}: {problem}"
                )
            if param.has_value:
                yield f"each trigger must give the param {name!r}, as its default does not fit: {problem}"


def _text(value: object) -> str | None:
    return storable(value) if value else None


def _flag(value: object) -> bool | None:
    return None if value is None else bool(value)


def _seconds(duration: timedelta | None) -> float | None:
    return duration.total_seconds() if duration else None
