"""The base of all tasks."""

from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, cast

from slipstream.core.dag.dialects import Choice, Dialect
from slipstream.core.states import TriggerRule, WeightRule
from slipstream.sdk import scope
from slipstream.sdk.authoring import checks
from slipstream.sdk.authoring.defaults import arguments_of, with_defaults
from slipstream.sdk.authoring.node import Node
from slipstream.sdk.authoring.xcom_arg import Reference, XComArg
from slipstream.sdk.basics import XCOM_RETURN_KEY, Callbacks, LoggingMixin
from slipstream.sdk.dates import DateAttribute
from slipstream.sdk.exceptions import TaskDeferralError, TaskDeferralTimeout, TaskDeferred
from slipstream.sdk.params import ParamsDict
from slipstream.sdk.runtime.signatures import signature_info
from slipstream.sdk.runtime.waiting import FAILED, TIMED_OUT
from slipstream.sdk.templating.rendering import Templater, field_values
from slipstream.sdk.unsupported import UnsupportedError

if TYPE_CHECKING:
    from slipstream.sdk.authoring.dag import DAG
    from slipstream.sdk.authoring.groups import TaskGroup
    from slipstream.sdk.authoring.mapped import OperatorPartial
    from slipstream.sdk.runtime.context import Context

_RULES_OF_ONE_VERSION = {
    "dummy": Dialect.AIRFLOW2,
    "none_failed_or_skipped": Dialect.AIRFLOW2,
    "all_done_min_one_success": Dialect.AIRFLOW3,
}


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | set) else [given] if given else []


class BaseOperator(Node, Templater, LoggingMixin):
    """A task. A subclass implements `execute`, and names the attributes to render in `template_fields`."""

    ui_color = "#fff"
    ui_fgcolor = "#000"
    template_fields_renderers: ClassVar[dict[str, str]] = {}
    custom_operator_name: str | None = None
    inherits_from_empty_operator = False
    start_from_trigger = False
    retry_policy = None
    operator_extra_links: Collection[Any] = ()
    # The mapped arguments that came from other tasks, by `id()`. They are never rendered as templates.
    _sdk_received: Mapping[int, object] = {}
    _sdk_version_shown: Choice | None = None  # set by an argument that only one version of Airflow has

    start_date = DateAttribute()
    end_date = DateAttribute()
    _sdk_start_utc: datetime | None = None
    _sdk_end_utc: datetime | None = None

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
        task_group: "TaskGroup | None" = None,
        retry_policy: None = None,
        **unknown: Any,
    ) -> None:
        if unknown:
            self._sdk_refuse_unknown(unknown)
        if retry_policy is not None:
            raise UnsupportedError("retry_policy")
        dag, group = scope.place(dag, task_group)
        mapped = next((each for each in scope.unmapping if each.operator_class is type(self)), None)
        task_id = checks.identifier(task_id, "task_id")
        self.task_id = mapped.task_id if mapped else group.child_id(task_id) if group else task_id
        self.upstream_task_ids = set()
        self.downstream_task_ids = set()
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
        self._pre_execute_hook = pre_execute
        self._post_execute_hook = post_execute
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
        self.inlets = _as_list(inlets)
        self.outlets = _as_list(outlets)
        self.resources = resources
        self.executor = executor
        self.executor_config = executor_config or {}
        self.run_as_user = run_as_user
        self.map_index_template = map_index_template
        self.allow_nested_operators = allow_nested_operators
        checks.check_task(self)

        if task_concurrency is not None:
            self._sdk_shows_version(Dialect.AIRFLOW2, "task_concurrency")
        if render_template_as_native_obj is not None:
            self._sdk_shows_version(Dialect.AIRFLOW3, "render_template_as_native_obj")
        if trigger_rule in _RULES_OF_ONE_VERSION:
            self._sdk_shows_version(_RULES_OF_ONE_VERSION[trigger_rule], f"the trigger rule {trigger_rule}")

        self.params = ParamsDict(getattr(dag, "params", None))
        for layer in ((default_args or {}).get("params"), params):
            if layer:
                self.params.merge(layer)
        if mapped:
            self._sdk_take_place_of(mapped)
        elif dag is not None:
            self.task_group = group
            self.dag = dag
        for block in scope.open_blocks[-1:]:
            block.add_task(self)

    def _sdk_take_place_of(self, task: "BaseOperator") -> None:
        self._dag, self.task_group = task.dag, task.task_group
        self.upstream_task_ids, self.downstream_task_ids = task.upstream_task_ids, task.downstream_task_ids
        self._sdk_start_utc, self._sdk_end_utc = task._sdk_start_utc, task._sdk_end_utc

    def _sdk_refuse_unknown(self, unknown: Mapping[str, Any]) -> None:
        for name in unknown:
            if name != "provide_context":  # the context is always provided
                hint = checks.suggestion(name, arguments_of(type(self)))
                raise TypeError(f"{type(self).__name__} takes no argument {name!r}{hint}")
            self._sdk_shows_version(Dialect.AIRFLOW2, name)

    def _sdk_shows_version(self, dialect: Dialect, argument: str) -> None:
        self._sdk_version_shown = Choice(dialect, f"a task uses {argument}")

    # What subclasses override.

    def execute(self, context: "Context") -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no execute method")

    def pre_execute(self, context: "Context") -> None:
        if self._pre_execute_hook:
            self._pre_execute_hook(context)

    def post_execute(self, context: "Context", result: Any = None) -> None:
        if self._post_execute_hook:
            self._post_execute_hook(context, result)

    def on_kill(self) -> None:
        """Stop what `execute` has started elsewhere. Called on a timeout, or when the task is stopped."""

    # The operator's type.

    @property
    def operator_class(self) -> type["BaseOperator"]:
        return type(self)

    @property
    def task_type(self) -> str:
        return self.operator_class.__name__

    @property
    def operator_name(self) -> str:
        return self.custom_operator_name or self.task_type

    @classmethod
    def partial(cls, *, task_id: str, **kwargs: Any) -> "OperatorPartial":
        from slipstream.sdk.authoring.mapped import OperatorPartial

        return OperatorPartial(cls, {"task_id": task_id, **kwargs})

    def defer(
        self, *, trigger: Any, method_name: str, kwargs: dict[str, Any] | None = None, timeout: Any = None
    ) -> NoReturn:
        """End the process until the trigger fires, and then resume in the named method."""
        if not callable(getattr(self, method_name, None)):
            raise AttributeError(f"{type(self).__name__} has no method {method_name!r} to resume in")
        raise TaskDeferred(trigger=trigger, method_name=method_name, kwargs=kwargs, timeout=timeout)

    def resume_execution(
        self, next_method: str, next_kwargs: dict[str, Any] | None, context: "Context"
    ) -> Any:
        """Call the method that a deferral named, or raise the failure of its trigger."""
        kwargs = next_kwargs or {}
        if next_method == FAILED:
            error = kwargs["error"]
            raise (TaskDeferralTimeout if error == TIMED_OUT else TaskDeferralError)(error)
        method = getattr(self, next_method)
        if signature_info(method).positional:
            return method(context, **kwargs)
        return method(context=context, **kwargs)

    # XComs.

    @property
    def output(self) -> XComArg:
        return XComArg(self)

    def set_xcomargs_dependencies(self) -> None:
        for value in field_values(self):
            if issubclass(type(value), Reference):  # isinstance would make a lazy proxy load its target
                self.set_upstream(cast(Reference, value))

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

    def _sdk_dag(self) -> "DAG | None":
        return self._dag

    def render_template(self, content: Any, *args: Any, **kwargs: Any) -> Any:
        return (
            content
            if id(content) in self._sdk_received
            else super().render_template(content, *args, **kwargs)
        )

    def prepare_for_execution(self) -> Self:
        """A shallow copy for one try to render, so that the DAG keeps its templates."""
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        return clone

    def run(
        self,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
        ignore_first_depends_on_past: bool = True,
        wait_for_past_depends_before_skipping: bool = False,
        ignore_ti_state: bool = False,
        mark_success: bool = False,
    ) -> None:
        """Run this task alone, for tests.

        The flags about earlier runs and states have no effect, as there are none.
        """
        from slipstream.sdk.local_run.dag_test import run_task

        run_task(self, start_date, end_date, mark_success=mark_success)

    def __repr__(self) -> str:
        return f"<Task({self.task_type}): {self.task_id}>"
