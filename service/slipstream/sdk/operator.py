"""The base of all tasks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, ClassVar, Self

from slipstream.core.dialects import Choice, Dialect
from slipstream.core.states import TriggerRule, WeightRule
from slipstream.sdk import checks, scope
from slipstream.sdk.basics import XCOM_RETURN_KEY, Callbacks, LoggingMixin
from slipstream.sdk.dates import DateAttribute
from slipstream.sdk.defaults import arguments_of, with_defaults
from slipstream.sdk.exceptions import AirflowException
from slipstream.sdk.params import ParamsDict
from slipstream.sdk.templating import Templater, field_values
from slipstream.sdk.unsupported import UnsupportedError, unsupported
from slipstream.sdk.wiring import Linkable
from slipstream.sdk.xcom_arg import XComArg

if TYPE_CHECKING:
    from slipstream.sdk.context import Context
    from slipstream.sdk.dag import DAG

_RULES_OF_ONE_VERSION = {
    "dummy": Dialect.AIRFLOW2,
    "none_failed_or_skipped": Dialect.AIRFLOW2,
    "all_done_min_one_success": Dialect.AIRFLOW3,
}


class BaseOperator(Linkable, Templater, LoggingMixin):
    """A task. A subclass implements `execute`, and names the attributes to render in `template_fields`."""

    ui_color = "#fff"
    ui_fgcolor = "#000"
    template_fields_renderers: ClassVar[dict[str, str]] = {}
    custom_operator_name: str | None = None
    inherits_from_empty_operator = False
    is_teardown = False
    version_shown: Choice | None = None  # by an argument that only one version of Airflow has

    start_date = DateAttribute()
    end_date = DateAttribute()
    start_utc: datetime | None = None
    end_utc: datetime | None = None
    _dag: "DAG | None" = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls) or not hasattr(cls.__init__, "operator_arguments"):
            cls.__init__ = with_defaults(cls.__init__)  # type: ignore[method-assign]

    @with_defaults
    def __init__(
        self,
        *,
        task_id: str,
        dag: "DAG | None" = None,
        default_args: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        owner: str = "airflow",
        start_date: datetime | str | None = None,
        end_date: datetime | str | None = None,
        trigger_rule: str = TriggerRule.ALL_SUCCESS,
        retries: int = 0,
        retry_delay: timedelta = timedelta(minutes=5),
        retry_exponential_backoff: float = False,
        max_retry_delay: timedelta | None = None,
        execution_timeout: timedelta | None = None,
        depends_on_past: bool = False,
        ignore_first_depends_on_past: bool | None = None,
        wait_for_past_depends_before_skipping: bool = False,
        wait_for_downstream: bool = False,
        priority_weight: int = 1,
        weight_rule: str = WeightRule.DOWNSTREAM,
        queue: str = "default",
        pool: str | None = None,
        pool_slots: int = 1,
        max_active_tis_per_dag: int | None = None,
        max_active_tis_per_dagrun: int | None = None,
        task_concurrency: int | None = None,
        on_execute_callback: Callbacks = None,
        on_success_callback: Callbacks = None,
        on_failure_callback: Callbacks = None,
        on_retry_callback: Callbacks = None,
        on_skipped_callback: Callbacks = None,
        pre_execute: Callable[..., object] | None = None,
        post_execute: Callable[..., object] | None = None,
        do_xcom_push: bool = True,
        multiple_outputs: bool = False,
        render_template_as_native_obj: bool | None = None,
        task_display_name: str | None = None,
        doc: str | None = None,
        doc_md: str | None = None,
        doc_json: str | None = None,
        doc_yaml: str | None = None,
        doc_rst: str | None = None,
        logger_name: str | None = None,
        email: str | Iterable[str] | None = None,
        email_on_retry: bool = True,
        email_on_failure: bool = True,
        sla: timedelta | None = None,
        inlets: Any = None,
        outlets: Any = None,
        resources: Any = None,
        executor: str | None = None,
        executor_config: Any = None,
        run_as_user: str | None = None,
        map_index_template: str | None = None,
        allow_nested_operators: bool = True,
        task_group: None = None,
        retry_policy: None = None,
        **unknown: Any,
    ) -> None:
        if unknown:
            self._refuse_unknown(unknown)
        if task_group is not None or retry_policy is not None:
            raise UnsupportedError("task_group" if task_group is not None else "retry_policy")
        self.task_id = checks.identifier(task_id, "task_id")
        self.upstream_task_ids: set[str] = set()
        self.downstream_task_ids: set[str] = set()
        self.owner = owner
        self.start_date = start_date
        self.end_date = end_date
        self.trigger_rule = trigger_rule
        self.retries = retries
        self.retry_delay = retry_delay
        self.retry_exponential_backoff = retry_exponential_backoff
        self.max_retry_delay = max_retry_delay
        self.execution_timeout = execution_timeout
        self.depends_on_past = depends_on_past or wait_for_downstream
        self.ignore_first_depends_on_past = ignore_first_depends_on_past
        self.wait_for_past_depends_before_skipping = wait_for_past_depends_before_skipping
        self.wait_for_downstream = wait_for_downstream
        self.priority_weight = priority_weight
        self.weight_rule = weight_rule
        self.queue = queue
        self.pool = pool or "default_pool"
        self.pool_slots = pool_slots
        self.max_active_tis_per_dag = max_active_tis_per_dag if task_concurrency is None else task_concurrency
        self.max_active_tis_per_dagrun = max_active_tis_per_dagrun
        self.on_execute_callback = on_execute_callback
        self.on_success_callback = on_success_callback
        self.on_failure_callback = on_failure_callback
        self.on_retry_callback = on_retry_callback
        self.on_skipped_callback = on_skipped_callback
        self.pre_execute_hook = pre_execute
        self.post_execute_hook = post_execute
        self.do_xcom_push = do_xcom_push
        self.multiple_outputs = multiple_outputs
        self.render_template_as_native_obj = render_template_as_native_obj
        self.task_display_name = task_display_name or self.task_id
        self.doc = doc
        self.doc_md = doc_md
        self.doc_json = doc_json
        self.doc_yaml = doc_yaml
        self.doc_rst = doc_rst
        self._logger_name = logger_name
        self.email = email
        self.email_on_retry = email_on_retry
        self.email_on_failure = email_on_failure
        self.sla = sla
        self.inlets = inlets or []
        self.outlets = outlets or []
        self.resources = resources
        self.executor = executor
        self.executor_config = executor_config or {}
        self.run_as_user = run_as_user
        self.map_index_template = map_index_template
        self.allow_nested_operators = allow_nested_operators
        checks.check_task(self)

        if task_concurrency is not None:
            self.shows_version(Dialect.AIRFLOW2, "task_concurrency")
        if render_template_as_native_obj is not None:
            self.shows_version(Dialect.AIRFLOW3, "render_template_as_native_obj")
        if trigger_rule in _RULES_OF_ONE_VERSION:
            self.shows_version(_RULES_OF_ONE_VERSION[trigger_rule], f"the trigger rule {trigger_rule}")

        dag = dag or scope.current_dag()
        self.params = ParamsDict(getattr(dag, "params", None))
        for layer in ((default_args or {}).get("params"), params):
            if layer:
                self.params.merge(layer)
        if dag is not None:
            self.dag = dag

    def _refuse_unknown(self, unknown: Mapping[str, Any]) -> None:
        for name in unknown:
            if name != "provide_context":  # the context is always provided
                hint = checks.suggestion(name, arguments_of(type(self)))
                raise TypeError(f"{type(self).__name__} takes no argument {name!r}{hint}")
            self.shows_version(Dialect.AIRFLOW2, name)

    def shows_version(self, dialect: Dialect, argument: str) -> None:
        self.version_shown = Choice(dialect, f"a task uses {argument}")

    # What subclasses override.

    def execute(self, context: "Context") -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no execute method")

    def pre_execute(self, context: "Context") -> None:
        if self.pre_execute_hook:
            self.pre_execute_hook(context)

    def post_execute(self, context: "Context", result: Any = None) -> None:
        if self.post_execute_hook:
            self.post_execute_hook(context, result)

    def on_kill(self) -> None:
        """Stop what `execute` has started elsewhere. Called on a timeout, or when the task is stopped."""

    # The task in its DAG.

    @property
    def dag(self) -> "DAG":
        if self._dag is None:
            raise AirflowException(f"task {self.task_id!r} does not belong to a DAG yet")
        return self._dag

    @dag.setter
    def dag(self, dag: "DAG") -> None:
        if self._dag is dag:
            return
        if not hasattr(dag, "admit"):
            raise TypeError(f"dag must be a DAG, not {dag!r:.100}")
        if self._dag is not None:
            raise AirflowException(
                f"task {self.task_id!r} is in the DAG {self.dag_id!r}, and cannot also join {dag.dag_id!r}"
            )
        dag.admit(self)
        self._dag = dag

    def get_dag(self) -> "DAG | None":
        return self._dag

    def has_dag(self) -> bool:
        return self._dag is not None

    @property
    def dag_id(self) -> str:
        return self._dag.dag_id if self._dag else f"adhoc_{self.owner}"

    @property
    def task_type(self) -> str:
        return type(self).__name__

    @property
    def operator_name(self) -> str:
        return self.custom_operator_name or self.task_type

    @property
    def roots(self) -> Sequence["BaseOperator"]:
        return (self,)

    @property
    def upstream_list(self) -> list["BaseOperator"]:
        return self.get_direct_relatives(upstream=True)

    @property
    def downstream_list(self) -> list["BaseOperator"]:
        return self.get_direct_relatives()

    def get_direct_relative_ids(self, upstream: bool = False) -> set[str]:
        return self.upstream_task_ids if upstream else self.downstream_task_ids

    def get_direct_relatives(self, upstream: bool = False) -> list["BaseOperator"]:
        return [self.dag.task_dict[name] for name in sorted(self.get_direct_relative_ids(upstream))]

    def get_flat_relative_ids(self, upstream: bool = False) -> set[str]:
        found: set[str] = set()
        pending = list(self.get_direct_relative_ids(upstream))
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending.extend(self.dag.task_dict[name].get_direct_relative_ids(upstream))
        return found

    def get_flat_relatives(self, upstream: bool = False) -> list["BaseOperator"]:
        return [self.dag.task_dict[name] for name in sorted(self.get_flat_relative_ids(upstream))]

    # XComs.

    @property
    def output(self) -> XComArg:
        return XComArg(self)

    def set_xcomargs_dependencies(self) -> None:
        for value in field_values(self):
            if type(value) is XComArg:
                self.set_upstream(value)

    @staticmethod
    def xcom_push(context: "Context", key: str, value: Any) -> None:
        context["ti"].xcom_push(key=key, value=value)

    @staticmethod
    def xcom_pull(
        context: "Context",
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str | None = XCOM_RETURN_KEY,
        include_prior_dates: bool = False,
    ) -> Any:
        return context["ti"].xcom_pull(task_ids, dag_id, key, include_prior_dates)

    def prepare_for_execution(self) -> Self:
        """A shallow copy for one try to render, so that the DAG keeps its templates."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __repr__(self) -> str:
        return f"<Task({self.task_type}): {self.task_id}>"

    partial = unsupported("dynamic task mapping (partial, expand)")
    defer = unsupported("deferring a task")
    as_setup = as_teardown = unsupported("setup and teardown")
