"""The base of all tasks."""

from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, cast

from slipstream.common.copying import deep_copy
from slipstream.core.dag.dialects import Choice, Dialect
from slipstream.core.states import TriggerRule, WeightRule
from slipstream.sdk import scope
from slipstream.sdk.assets.events import run_yielding
from slipstream.sdk.authoring import checks
from slipstream.sdk.authoring.defaults import arguments_of, with_defaults
from slipstream.sdk.authoring.node import Node
from slipstream.sdk.authoring.task_members import TaskMembers
from slipstream.sdk.authoring.xcom_arg import Reference, XComArg
from slipstream.sdk.basics import XCOM_RETURN_KEY, Callbacks, LoggingMixin, assign, listed
from slipstream.sdk.dates import DateAttribute
from slipstream.sdk.exceptions import TaskDeferralError, TaskDeferralTimeout, TaskDeferred
from slipstream.sdk.params import ParamsDict
from slipstream.sdk.runtime.instances import active_contexts
from slipstream.sdk.runtime.signatures import signature_info
from slipstream.sdk.runtime.waiting import FAILED, TIMED_OUT
from slipstream.sdk.templating.rendering import Templater, field_names, field_values, has_conf, is_guarded
from slipstream.sdk.unsupported import UnsupportedError, refuses_arguments

if TYPE_CHECKING:
    from slipstream.sdk.authoring.dag import DAG
    from slipstream.sdk.authoring.groups import TaskGroup
    from slipstream.sdk.authoring.mapped import OperatorPartial
    from slipstream.sdk.runtime.context import Context
    from slipstream.sdk.triggers.base import StartTriggerArgs

_RULES_OF_ONE_VERSION = {
    "dummy": Dialect.AIRFLOW2,
    "none_failed_or_skipped": Dialect.AIRFLOW2,
    "all_done_min_one_success": Dialect.AIRFLOW3,
}


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | set) else [given]


class BaseOperator(Node, Templater, LoggingMixin, TaskMembers):
    """A task. A subclass implements `execute`, and names the attributes to render in `template_fields`."""

    ui_color = "#fff"
    ui_fgcolor = "#000"
    template_fields_renderers: ClassVar[dict[str, str]] = {}
    custom_operator_name: str | None = None
    inherits_from_empty_operator = False
    start_from_trigger = False
    start_trigger_args: "StartTriggerArgs | None" = None
    overwrite_rtif_after_execution = False
    shallow_copy_attrs: Collection[str] = ()
    retry_policy = None
    operator_extra_links: Collection[Any] = ()
    # The mapped arguments that came from other tasks, by `id()`. They are never rendered as templates.
    _sdk_received: Mapping[int, object] = {}
    _sdk_version_shown: Choice | None = None  # set by an argument that only one version of Airflow has
    _sdk_draws_edges = False  # from the end of its construction, but not in the copy that a try runs
    _sdk_is_prepared = False  # its template files have been resolved
    # In a try whose `params` hold the conf: the context that has them, and the params that they replaced.
    _sdk_context: Mapping[str, Any] | None = None
    _sdk_replaced_params: Mapping[str, Any] | None = None
    _sdk_shares_params = False  # they are the context's own dict, with the conf's undeclared keys too

    trigger_rule: str
    retries: int
    retry_delay: timedelta
    retry_exponential_backoff: float
    max_retry_delay: timedelta | None
    execution_timeout: timedelta | None
    depends_on_past: bool
    ignore_first_depends_on_past: bool | None
    wait_for_past_depends_before_skipping: bool
    wait_for_downstream: bool
    priority_weight: int
    weight_rule: str
    queue: str
    pool: str
    pool_slots: int
    max_active_tis_per_dag: int | None
    max_active_tis_per_dagrun: int | None
    on_execute_callback: Callbacks
    on_success_callback: Callbacks
    on_failure_callback: Callbacks
    on_retry_callback: Callbacks
    on_skipped_callback: Callbacks
    _pre_execute_hook: Callable[..., object] | None
    _post_execute_hook: Callable[..., object] | None
    do_xcom_push: bool
    multiple_outputs: bool
    task_display_name: str
    doc: str | None
    doc_md: str | None
    doc_json: str | None
    doc_yaml: str | None
    doc_rst: str | None
    email: str | Iterable[str] | None
    email_on_retry: bool
    email_on_failure: bool
    sla: timedelta | None
    inlets: list[Any]
    outlets: list[Any]
    resources: Any
    executor: str | None
    executor_config: Any
    run_as_user: str | None
    map_index_template: str | None
    allow_nested_operators: bool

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
        mapped = None
        for each in scope.unmapping:
            mapped = each if each.operator_class is type(self) else mapped
        task_id = checks.identifier(task_id, "task_id")
        task_id = mapped.task_id if mapped else group.child_id(task_id) if group else task_id
        assign(
            self,
            task_id=task_id,
            upstream_task_ids=set(),
            downstream_task_ids=set(),
            params=ParamsDict.inherited(getattr(dag, "params", None)),
            owner=owner,
            start_date=start_date,
            end_date=end_date,
            trigger_rule=trigger_rule,
            retries=retries,
            retry_delay=retry_delay,
            retry_exponential_backoff=retry_exponential_backoff,
            max_retry_delay=max_retry_delay,
            execution_timeout=execution_timeout,
            depends_on_past=depends_on_past or wait_for_downstream,
            ignore_first_depends_on_past=ignore_first_depends_on_past,
            wait_for_past_depends_before_skipping=wait_for_past_depends_before_skipping,
            wait_for_downstream=wait_for_downstream,
            priority_weight=priority_weight,
            weight_rule=weight_rule,
            queue=queue,
            pool=pool or "default_pool",
            pool_slots=pool_slots,
            max_active_tis_per_dag=max_active_tis_per_dag if task_concurrency is None else task_concurrency,
            max_active_tis_per_dagrun=max_active_tis_per_dagrun,
            on_execute_callback=on_execute_callback,
            on_success_callback=on_success_callback,
            on_failure_callback=on_failure_callback,
            on_retry_callback=on_retry_callback,
            on_skipped_callback=on_skipped_callback,
            _pre_execute_hook=pre_execute,
            _post_execute_hook=post_execute,
            do_xcom_push=do_xcom_push,
            multiple_outputs=multiple_outputs,
            render_template_as_native_obj=render_template_as_native_obj,
            task_display_name=task_display_name or task_id,
            doc=doc,
            doc_md=doc_md,
            doc_json=doc_json,
            doc_yaml=doc_yaml,
            doc_rst=doc_rst,
            _logger_name=logger_name,
            email=email,
            email_on_retry=email_on_retry,
            email_on_failure=email_on_failure,
            sla=sla,
            inlets=_as_list(inlets) if inlets else [],
            outlets=_as_list(outlets) if outlets else [],
            resources=resources,
            executor=executor,
            executor_config=executor_config or {},
            run_as_user=run_as_user,
            map_index_template=map_index_template,
            allow_nested_operators=allow_nested_operators,
        )
        if getattr(dag, "_sdk_is_airflow3", False):  # where callbacks are always lists, which files append to
            assign(
                self,
                on_execute_callback=listed(on_execute_callback) if on_execute_callback else [],
                on_success_callback=listed(on_success_callback) if on_success_callback else [],
                on_failure_callback=listed(on_failure_callback) if on_failure_callback else [],
                on_retry_callback=listed(on_retry_callback) if on_retry_callback else [],
                on_skipped_callback=listed(on_skipped_callback) if on_skipped_callback else [],
            )
        checks.check_task(self)

        if task_concurrency is not None:
            self._sdk_shows_version(Dialect.AIRFLOW2, "task_concurrency")
        if render_template_as_native_obj is not None:
            self._sdk_shows_version(Dialect.AIRFLOW3, "render_template_as_native_obj")
        if trigger_rule in _RULES_OF_ONE_VERSION:
            self._sdk_shows_version(_RULES_OF_ONE_VERSION[trigger_rule], f"the trigger rule {trigger_rule}")

        for layer in ((default_args or {}).get("params"), params):
            if layer:
                self.params.merge(layer)
        if mapped:
            self._sdk_take_place_of(mapped)
        elif dag is not None:
            self.task_group = group
            self.dag = dag
        if active_contexts and not mapped:  # a task makes this operator, perhaps from the conf's text
            self._sdk_built = getattr(active_contexts[-1].get("task"), "_sdk_built", None)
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

    def __setattr__(self, name: str, value: Any) -> None:
        """Assigning another task's output to a template field makes that task an upstream at once."""
        super().__setattr__(name, value)
        if self._sdk_draws_edges and name in field_names(self.template_fields):
            self.set_xcomargs_dependencies()

    # Copies.

    def __getstate__(self) -> dict[str, Any]:
        # With the DAG first, its tasks are copied in order, and a long chain of outputs needs no deep stack.
        state = {"_dag": self._dag} | vars(self)
        if state.pop("_sdk_context", None) is not None:
            state["params"] = self.params
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        shallow = ("params", *field_names(self.shallow_copy_attrs))
        return deep_copy(self, BaseOperator.__getstate__(self), memo, shallow)

    def prepare_for_execution(self) -> Self:
        """A shallow copy for one try to render, so that the DAG keeps its templates."""
        clone = object.__new__(type(self))
        vars(clone).update(vars(self), _sdk_draws_edges=False)
        return clone

    # Params and templates in a try.

    @cached_property
    def params(self) -> Any:
        """Reached only after `_sdk_take_params_of`. A large conf is fetched only if a task reads it."""
        if self._sdk_context is None:
            raise AttributeError("an operator has no params until BaseOperator.__init__ has been called")
        return self._sdk_params_in(self._sdk_context)

    def _sdk_params_in(self, context: Mapping[str, Any]) -> Any:
        if self._sdk_shares_params:
            return context["params"]
        params = ParamsDict(self._sdk_declared_params)
        params.update({name: value for name, value in context["params"].items() if name in params})
        return params

    @property
    def _sdk_declared_params(self) -> Mapping[str, Any]:
        """The task's params without the conf. A subclass may have used the name for something else."""
        params = self.params if self._sdk_replaced_params is None else self._sdk_replaced_params
        return params if type(params) is ParamsDict or isinstance(params, Mapping) else {}

    def _sdk_take_params_of(self, context: Mapping[str, Any]) -> None:
        if self.params is not self._sdk_declared_params:
            return
        if not (self._sdk_shares_params or type(self.params) is ParamsDict):
            return
        vars(self).update(_sdk_replaced_params=self.params, _sdk_context=context)
        if type(self).params is BaseOperator.params:
            del vars(self)["params"]
        else:
            self.params = self._sdk_params_in(context)

    def _sdk_render(self, context: Mapping[str, Any], *, shares_params: bool) -> None:
        """Take the template fields through Airflow's steps, from a file's name to the rendered value."""
        if not self._sdk_is_prepared and self._sdk_sees_unrendered_fields():
            self.resolve_template_files()
        if is_guarded(context):
            self._sdk_watch_texts([self._sdk_declared_params, getattr(self._dag, "params", None) or {}])
        if shares_params or has_conf(context):
            vars(self)["_sdk_shares_params"] = shares_params
            self._sdk_take_params_of(context)
        self.render_template_fields(context)
        if self._sdk_built:
            self._sdk_built.has_rendered = True

    def _sdk_rendered_as_fields(
        self, values: Mapping[str, Any], context: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The values, with those that are named like a template field rendered and guarded as that field."""
        names = [name for name in field_names(self.template_fields) if name in values]
        clone = self.prepare_for_execution()
        vars(clone).update({name: values[name] for name in names}, _sdk_built=None)
        clone._do_render_template_fields(clone, names, context, None, set())
        return {**values, **{name: getattr(clone, name) for name in names}}

    def resolve_template_files(self) -> None:
        super().resolve_template_files()
        self._sdk_is_prepared = True

    # What subclasses override.

    def execute(self, context: "Context") -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no execute method")

    def pre_execute(self, context: "Context") -> None:
        if self._pre_execute_hook:
            run_yielding(self._pre_execute_hook(context), context)

    def post_execute(self, context: "Context", result: Any = None) -> None:
        if self._post_execute_hook:
            run_yielding(self._post_execute_hook(context, result), context)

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
        for value in field_values(self, texts=False):
            if issubclass(type(value), Reference):  # isinstance would make a lazy proxy load its target
                self.set_upstream(cast(Reference, value))

    @staticmethod
    def xcom_push(context: "Context", key: str, value: Any, execution_date: datetime | None = None) -> None:
        dated = {"execution_date": execution_date} if execution_date else {}
        context["ti"].xcom_push(key=key, value=value, **dated)

    @staticmethod
    def xcom_pull(
        context: "Context",
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str | None = XCOM_RETURN_KEY,
        include_prior_dates: bool = False,
        session: object = None,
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

    @refuses_arguments("test_mode")
    def run(
        self,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
        ignore_first_depends_on_past: bool = True,
        wait_for_past_depends_before_skipping: bool = False,
        ignore_ti_state: bool = False,
        mark_success: bool = False,
        *,
        session: object = None,
    ) -> None:
        """Run this task alone, for tests.

        The flags about earlier runs and states have no effect, as there are none.
        """
        from slipstream.sdk.local_run.dag_test import run_task

        run_task(self, start_date, end_date, mark_success=mark_success)

    def __repr__(self) -> str:
        return f"<Task({self.task_type}): {self.task_id}>"
