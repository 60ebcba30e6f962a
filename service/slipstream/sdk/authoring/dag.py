"""The DAG: a set of tasks, with a schedule."""

import functools
import os
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta, tzinfo
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar, cast

from slipstream.common import limits
from slipstream.common.copying import deep_copy, snapshot
from slipstream.core.dag.assets import Condition
from slipstream.core.dag.dialects import Choice, Dialect
from slipstream.core.timetables.schedules import Schedule
from slipstream.sdk import dates, scope
from slipstream.sdk.authoring import checks
from slipstream.sdk.authoring.groups import TaskGroup
from slipstream.sdk.basics import NOTSET, Callbacks, LoggingMixin
from slipstream.sdk.exceptions import AirflowException, DuplicateTaskIdFound, NodeNotFound, TaskNotFound
from slipstream.sdk.models import members
from slipstream.sdk.params import DagParam, ParamsDict
from slipstream.sdk.runtime.instances import active_contexts
from slipstream.sdk.timetables import Timetable, as_schedule, neighbours, timetable_of
from slipstream.sdk.unsupported import UnsupportedError

if TYPE_CHECKING:
    from jinja2 import Environment
    from pendulum import DateTime

    from slipstream.sdk.authoring.operator import BaseOperator
    from slipstream.sdk.runtime.instances import DagRun

_Error = TypeVar("_Error", bound=BaseException)

# Airflow's arguments that have no effect here. For each: the version of Airflow that alone has it, if any,
# and whether ignoring it could change a result.
_IGNORED_ARGUMENTS: dict[str, tuple[Dialect | None, bool]] = {
    "access_control": (None, False),
    "owner_links": (None, False),
    "default_view": (Dialect.AIRFLOW2, False),
    "orientation": (Dialect.AIRFLOW2, False),
    "full_filepath": (Dialect.AIRFLOW2, False),
    "disable_bundle_versioning": (Dialect.AIRFLOW3, False),
    "rerun_with_latest_version": (Dialect.AIRFLOW3, False),
    "task_group": (Dialect.AIRFLOW3, True),
    "allowed_run_types": (Dialect.AIRFLOW3, True),
}


class DAG(LoggingMixin):
    """Takes the arguments of Airflow 2 and 3. `dialect` says which of them to follow where they differ."""

    start_date = dates.DateAttribute()
    end_date = dates.DateAttribute()
    _sdk_start_utc: datetime | None
    _sdk_end_utc: datetime | None
    is_subdag = False
    partial = False  # it is what `partial_subset` made of a larger DAG

    def __init__(
        self,
        dag_id: str,
        description: str | None = None,
        schedule: Any = NOTSET,
        *,
        schedule_interval: Any = NOTSET,
        timetable: Timetable | None = None,
        start_date: datetime | str | None = None,
        end_date: datetime | str | None = None,
        catchup: bool | None = None,
        default_args: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        max_active_runs: int = 16,
        max_active_tasks: int = 16,
        concurrency: int | None = None,
        max_consecutive_failed_dag_runs: int = 0,
        dagrun_timeout: timedelta | None = None,
        on_success_callback: Callbacks = None,
        on_failure_callback: Callbacks = None,
        sla_miss_callback: Any = None,
        deadline: Any = None,
        fail_fast: bool | None = None,
        fail_stop: bool | None = None,
        template_searchpath: str | os.PathLike[str] | Iterable[str] | None = None,
        template_undefined: type | None = None,
        user_defined_macros: dict[str, Any] | None = None,
        user_defined_filters: dict[str, Any] | None = None,
        jinja_environment_kwargs: dict[str, Any] | None = None,
        render_template_as_native_obj: bool = False,
        is_paused_upon_creation: bool | None = None,
        auto_register: bool = True,
        dag_display_name: str | None = None,
        doc_md: str | None = None,
        tags: Iterable[str] | None = None,
        dialect: str | None = None,
        trusts_trigger_text: bool = False,
        reuse_process: bool = False,
        max_active_runs_per_key: int | None = None,
        run_rate_limit: tuple[int, timedelta] | None = None,
        **ignored: Any,
    ) -> None:
        self.dag_id = checks.identifier(dag_id, "dag_id")
        self.description = description
        self._sdk_catchup = catchup
        self.max_active_runs = max_active_runs
        self.max_active_runs_per_key = max_active_runs_per_key
        self.run_rate_limit = run_rate_limit
        self.max_active_tasks = concurrency or max_active_tasks
        self.max_consecutive_failed_dag_runs = max_consecutive_failed_dag_runs
        self.dagrun_timeout = dagrun_timeout
        self.on_success_callback = on_success_callback
        self.on_failure_callback = on_failure_callback
        self.sla_miss_callback = sla_miss_callback
        self.deadline = deadline
        self.fail_fast = self.fail_stop = bool(fail_fast or fail_stop)
        if isinstance(template_searchpath, str | os.PathLike):
            template_searchpath = [os.fspath(template_searchpath)]
        self.template_searchpath = list(template_searchpath or ())
        self.template_undefined = template_undefined
        self.user_defined_macros = user_defined_macros
        self.user_defined_filters = user_defined_filters
        self.jinja_environment_kwargs = jinja_environment_kwargs
        self.render_template_as_native_obj = render_template_as_native_obj
        self.is_paused_upon_creation = is_paused_upon_creation
        self.trusts_trigger_text = trusts_trigger_text
        self.reuse_process = reuse_process
        self.auto_register = auto_register
        self.dag_display_name = dag_display_name or self.dag_id
        self.doc_md = doc_md
        self.tags = _Tags([tags] if isinstance(tags, str) else tags or ())
        checks.check_dag(self)

        self.task_dict: dict[str, BaseOperator] = {}
        self.task_group_dict: dict[str, TaskGroup] = {}
        self._sdk_edge_labels: dict[str, dict[str, str]] = {}
        self._sdk_template_envs: dict[bool, Environment] = {}  # by whether it renders natively
        self._sdk_last_suffixes: dict[str, int] = {}

        if not isinstance(default_args, Mapping | None):
            raise TypeError(f"default_args must be a dict, not {default_args!r:.100}")
        self.default_args = dict(default_args or {})
        self._sdk_is_airflow3 = dialect == Dialect.AIRFLOW3 if dialect else scope.imports_airflow_sdk()
        if not self._sdk_is_airflow3:
            self.default_args = snapshot(self.default_args)  # Airflow 3 copies only the dict itself
        self.params = ParamsDict(params)
        self.params.merge(self.default_args.pop("params", None) or {})
        self._sdk_read_dates(start_date, end_date)
        self.task_group = TaskGroup(None, dag=self)

        self._sdk_version_shown: Choice | None = (
            None  # set by an argument that only one version of Airflow has
        )
        self._sdk_ignored_arguments: list[str] = []
        if dialect not in (None, *Dialect):
            raise ValueError(f"dialect {dialect!r} is not one of {', '.join(Dialect)}")
        self._sdk_dialect = Dialect(dialect) if dialect else None
        for version, arguments in (
            (Dialect.AIRFLOW2, {"concurrency": concurrency, "fail_stop": fail_stop}),
            (Dialect.AIRFLOW3, {"fail_fast": fail_fast, "deadline": deadline}),
        ):
            for name in (name for name, value in arguments.items() if value is not None):
                self._sdk_shows_version(version, name)
        for name, value in ignored.items():
            self._sdk_read_ignored(name, value)
        self._sdk_read_schedule(
            schedule=schedule, schedule_interval=schedule_interval, timetable=timetable or NOTSET
        )
        self._sdk_line: int | None = None
        self.fileloc, self._sdk_lines_by_module = scope.origin()

    def _sdk_read_dates(self, start: datetime | str | None, end: datetime | str | None) -> None:
        """Set the start and end dates, and take the DAG's time zone from the start date."""
        first = start or self.default_args.get("start_date")
        moment = dates.aware(first, "start_date") if first else None
        self._sdk_zone_name = (
            dates.zone_name(cast(tzinfo, moment.tzinfo), moment)
            if moment
            else dates.zone_name(dates.default_zone())
        )
        self.start_date = moment if start else None
        self.end_date = self._sdk_in_own_zone(end, "end_date")
        for name in ("start_date", "end_date"):
            if value := self.default_args.get(name):
                self.default_args[name] = dates.aware(
                    self._sdk_in_own_zone(value, name), f"{name} in default_args"
                )

    def _sdk_in_own_zone(self, value: datetime | str | None, name: str) -> datetime | None:
        """As in Airflow, text is read in the DAG's zone, but a naive datetime in the default one."""
        return dates.aware(value, name, self.timezone) if isinstance(value, str) else value

    def _sdk_read_ignored(self, name: str, value: object) -> None:
        if name not in _IGNORED_ARGUMENTS:
            known = [*_IGNORED_ARGUMENTS, *(DAG.__init__.__kwdefaults__ or ()), "schedule", "description"]
            raise TypeError(f"DAG takes no argument {name!r}{checks.suggestion(name, known)}")
        version, matters = _IGNORED_ARGUMENTS[name]
        if value and matters:
            raise UnsupportedError(f"DAG({name}=...)")
        if value:
            self._sdk_ignored_arguments.append(name)
            setattr(self, name, value)
        if version:
            self._sdk_shows_version(version, name)

    def _sdk_read_schedule(self, **spellings: Any) -> None:
        given = [name for name, value in spellings.items() if value is not NOTSET]
        if len(given) > 1:
            raise ValueError(f"a DAG has one schedule, but {' and '.join(given)} are both given")
        self.schedule = self.schedule_interval = self._sdk_time_schedule = (
            spellings[given[0]] if given else NOTSET
        )
        self._sdk_asset_condition: Condition | None = None
        self._sdk_watched_assets: tuple[str, ...] = ()
        if isinstance(self.schedule, list | tuple | set) or hasattr(self.schedule, "is_asset_schedule"):
            from slipstream.sdk.assets.scheduling import split

            self._sdk_time_schedule, self._sdk_asset_condition, self._sdk_watched_assets = split(
                self.schedule
            )
        if given and given != ["schedule"]:
            self._sdk_shows_version(Dialect.AIRFLOW2, given[0])
        self._sdk_schedule_data()  # refuses a wrong type while the user's line is on the stack

    def _sdk_shows_version(self, dialect: Dialect, argument: str) -> None:
        self._sdk_version_shown = Choice(dialect, f"it has the argument {argument}")

    def _sdk_located(self, error: _Error) -> _Error:
        """Give the DAG's line to an error that is raised after the file has been executed."""
        error.lineno = self._sdk_line  # type: ignore[attr-defined]
        return error

    def __enter__(self) -> Self:
        scope.DagContext.push(self)
        return self

    def __exit__(self, *_: object) -> None:
        scope.DagContext.pop()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sdk_template_envs": {}}  # compiled templates cannot be pickled

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return deep_copy(self, self.__getstate__(), memo, ("user_defined_macros", "user_defined_filters"))

    def __repr__(self) -> str:
        return f"<DAG: {self.dag_id}>"

    # Tasks.

    def add_task(self, task: "BaseOperator") -> None:
        task.dag = self

    def add_tasks(self, tasks: Iterable["BaseOperator"]) -> None:
        for task in tasks:
            self.add_task(task)

    def _sdk_admit(self, task: "BaseOperator") -> None:
        """Register a task that is joining this DAG, and limit the task's dates to the DAG's."""
        self._sdk_claim_id(task.task_id)
        if len(self.task_dict) >= limits.TASKS:
            raise AirflowException(
                f"the DAG {self.dag_id!r} exceeds the limit of {limits.TASKS:,} tasks;"
                " split it, or map one task with expand()"
            )
        if task.task_group is None:
            task.task_group = self.task_group
        self.task_dict[task.task_id] = task.task_group.children[task.task_id] = task
        if self._sdk_start_utc:
            task._sdk_start_utc = max(task._sdk_start_utc or self._sdk_start_utc, self._sdk_start_utc)
        if self._sdk_end_utc:
            task._sdk_end_utc = min(task._sdk_end_utc or self._sdk_end_utc, self._sdk_end_utc)

    def _sdk_claim_id(self, node_id: str) -> None:
        """Raise if the id is in use, and record its suffix. Tasks and groups share one set of ids."""
        if node_id in self.task_dict or node_id in self.task_group_dict:
            kind = "task" if node_id in self.task_dict else "group"
            raise DuplicateTaskIdFound(f"the DAG {self.dag_id!r} already has a {kind} {node_id!r}")
        stem, suffix = _split_suffix(node_id)
        if suffix:
            self._sdk_last_suffixes[stem] = max(suffix, self._sdk_last_suffixes.get(stem, 0))

    def _sdk_unused_id(self, node_id: str) -> str:
        """`node_id`, or else the next of `node_id__1`, `node_id__2` and so on."""
        if node_id not in self.task_dict and node_id not in self.task_group_dict:
            return node_id
        stem, _ = _split_suffix(node_id)
        return f"{stem}__{self._sdk_last_suffixes.get(stem, 0) + 1}"

    def get_task(self, task_id: str, include_subdags: bool = False) -> "BaseOperator":
        if task_id not in self.task_dict:
            raise TaskNotFound(f"the DAG {self.dag_id!r} has no task {task_id!r}")
        return self.task_dict[task_id]

    def __getitem__(self, node_id: str) -> "BaseOperator | TaskGroup":
        if (node := self.task_dict.get(node_id) or self.task_group_dict.get(node_id)) is None:
            raise NodeNotFound(f"the DAG {self.dag_id!r} has no task or group {node_id!r}")
        return node

    def partial_subset(
        self,
        task_ids: Any = None,
        include_downstream: bool = False,
        include_upstream: bool = True,
        include_direct_upstream: bool = False,
        depth: int | None = None,
        *,
        task_ids_or_regex: Any = None,
    ) -> "DAG":
        from slipstream.sdk.authoring import subset

        named = subset.matching(self, task_ids_or_regex if task_ids is None else task_ids)
        tasks = subset.with_relatives(
            named, upstream=include_upstream, downstream=include_downstream, depth=depth
        )
        direct = (task.upstream_task_ids for task in tasks if include_direct_upstream)
        return subset.keeping(self, {task.task_id for task in tasks}.union(*direct))

    sub_dag = partial_subset

    def has_task(self, task_id: str) -> bool:
        return task_id in self.task_dict

    def has_task_group(self, task_group_id: str) -> bool:
        return task_group_id in self.task_group_dict

    def set_dependency(self, upstream_task_id: str, downstream_task_id: str) -> None:
        self.get_task(upstream_task_id).set_downstream(self.get_task(downstream_task_id))

    @property
    def tasks(self) -> list["BaseOperator"]:
        return list(self.task_dict.values())

    @property
    def task_ids(self) -> list[str]:
        return list(self.task_dict)

    @property
    def task_count(self) -> int:
        return len(self.task_dict)

    @property
    def roots(self) -> list["BaseOperator"]:
        return [task for task in self.task_dict.values() if not task.upstream_task_ids]

    @property
    def leaves(self) -> list["BaseOperator"]:
        return [task for task in self.task_dict.values() if not task.downstream_task_ids]

    @property
    def owner(self) -> str:
        return ", ".join(sorted({task.owner for task in self.task_dict.values()}))

    @property
    def task(self) -> Any:
        """`@dag.task` is `@task(dag=dag)`."""
        from slipstream.sdk.decorators import task

        return functools.partial(task, dag=self)

    def param(self, name: str, default: Any = NOTSET) -> DagParam:
        if default is not NOTSET:
            self.params[name] = default
        return DagParam(name)

    # Templates.

    @property
    def folder(self) -> str:
        return os.path.dirname(self.fileloc)

    def resolve_template_files(self) -> None:
        for task in self.task_dict.values():
            task.resolve_template_files()

    def get_template_env(self, *, force_sandboxed: bool = False) -> "Environment":
        from slipstream.sdk.templating.jinja import environment

        return environment(self, native=self.render_template_as_native_obj and not force_sandboxed)

    # The schedule.

    def _sdk_schedule_data(self) -> Schedule | None:
        return (
            None
            if self._sdk_time_schedule is NOTSET
            else as_schedule(self._sdk_time_schedule, self._sdk_zone_name)
        )

    @property
    def catchup(self) -> bool | None:
        """If it was left out, it is None until a run's dialect and the server's settings can decide it."""
        if self._sdk_catchup is not None or not active_contexts:
            return self._sdk_catchup
        from slipstream.sdk.models.dag_members import default_catchup

        return default_catchup(self)

    @catchup.setter
    def catchup(self, value: bool | None) -> None:
        self._sdk_catchup = value

    @property
    def timezone(self) -> tzinfo:
        return dates.pendulum_zone(self._sdk_zone_name)

    @property
    def timetable(self) -> Timetable:
        return timetable_of(self)

    def previous_schedule(self, dttm: datetime) -> "DateTime | None":
        return dates.to_pendulum(neighbours(self._sdk_schedule_data(), dttm)[0])

    def following_schedule(self, dttm: datetime) -> "DateTime | None":
        return dates.to_pendulum(neighbours(self._sdk_schedule_data(), dttm)[1])

    # For tests.

    def test(self, *args: Any, **kwargs: Any) -> "DagRun":
        """Run this DAG once, with no server. It takes the arguments of Airflow 2 and of Airflow 3."""
        from slipstream.sdk.local_run import dag_test

        return dag_test.test(self, *args, **kwargs)

    def create_dagrun(self, *args: Any, **kwargs: Any) -> "DagRun":
        from slipstream.sdk.local_run.create_dagrun import create_dagrun

        return create_dagrun(self, *args, **kwargs)

    def cli(self) -> NoReturn:
        from slipstream.sdk.local_run import dag_test

        dag_test.cli(self)

    def validate(self) -> None:
        """Raises what would keep the DAG from loading."""
        from slipstream.sdk.parsing.describe import describe

        describe(self, self.fileloc, None)

    def topological_sort(self, include_subdag_tasks: bool = False) -> tuple["BaseOperator", ...]:
        from slipstream.sdk.authoring.graph import in_order

        return tuple(in_order(self.task_dict))

    def check_cycle(self) -> None:
        self.topological_sort()

    test_cycle = check_cycle

    if not TYPE_CHECKING:  # or a type checker would let any misspelt attribute pass

        def __getattr__(self, name: str) -> Any:
            return members.look_up(self, "dag", name)


class _Tags(list[str]):
    """A list in Airflow 2 and a set in Airflow 3, so files extend it in both ways."""

    add = list.append
    update = list.extend

    def __eq__(self, other: object) -> bool:
        return set(self) == other if isinstance(other, set) else list(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other


def _split_suffix(task_id: str) -> tuple[str, int]:
    stem, separator, digits = task_id.rpartition("__")
    return (stem, int(digits)) if separator and digits.isdecimal() else (task_id, 0)
