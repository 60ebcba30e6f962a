"""`@dag`, `@task`, `@task_group` and the decorators that go with it."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial, update_wrapper, wraps
from importlib import import_module
from types import SimpleNamespace
from typing import Any, Self, cast, get_origin, get_type_hints

from slipstream.sdk import scope
from slipstream.sdk.authoring import checks
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.authoring.decorated import DecoratedOperator, get_unique_task_id
from slipstream.sdk.authoring.expansion import CrossProduct, ExpandInput, KwargsList, MappedArgument
from slipstream.sdk.authoring.groups import TaskGroup
from slipstream.sdk.authoring.mapped import OperatorPartial, refuse_nested_mapping
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.authoring.xcom_arg import XComArg
from slipstream.sdk.basics import NOTSET
from slipstream.sdk.exceptions import AirflowException, AirflowSkipException
from slipstream.sdk.helpers import import_string
from slipstream.sdk.operators.python import PythonOperator
from slipstream.sdk.providers import manager
from slipstream.sdk.runtime import context
from slipstream.sdk.runtime.signatures import annotations_of, signature_info
from slipstream.sdk.unsupported import refusal


def dag(dag_id: str | Callable[..., Any] = "", *args: Any, **options: Any) -> Any:
    """Turn a function into a factory of DAGs. Its arguments become the DAG's params."""
    if callable(dag_id):
        return dag("", *args, **options)(dag_id)
    name = dag_id

    def decorate(function: Callable[..., Any]) -> Callable[..., DAG]:
        @wraps(function)
        def factory(*values: Any, **named: Any) -> DAG:
            signature = signature_info(function).signature
            call = signature.bind(*values, **named)
            call.apply_defaults()
            with DAG(name or function.__name__, *args, **options) as made:
                made.doc_md = made.doc_md or function.__doc__
                for key, value in call.arguments.items():
                    parameter = signature.parameters[key]
                    if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                        call.arguments[key] = made.param(key, value)
                function(*call.args, **call.kwargs)
            return made

        return factory

    return decorate


class _PythonDecoratedOperator(DecoratedOperator, PythonOperator):
    pass


class TaskFunction:
    """A function decorated with `@task`. Each call adds a task to the DAG, and returns its XComArg."""

    is_setup = False
    is_teardown = False
    on_failure_fail_dagrun = False
    returns_dag_result = False
    decorator_name = "task"

    def __init__(
        self, function: Callable[..., Any], operator_class: type[BaseOperator], **options: Any
    ) -> None:
        if not callable(function):
            raise TypeError(f"@task takes keyword arguments only, such as task_id={function!r:.100}")
        update_wrapper(self, function, updated=())
        self.function = function
        self.operator_class = operator_class
        self.kwargs = options
        self.fixed: dict[str, Any] = {}  # the function's arguments from `partial`
        if "task_id" not in options:
            options["task_id"] = function.__name__
        if options.get("multiple_outputs") is None:
            options["multiple_outputs"] = _returns_mapping(function)

    @property
    def multiple_outputs(self) -> bool:
        return bool(self.kwargs["multiple_outputs"])

    @property
    def function_signature(self) -> Any:
        return signature_info(self.function).signature

    def __call__(self, /, *args: Any, **kwargs: Any) -> XComArg:
        return self._finished(self.operator_class(**self._options(args, self.fixed | kwargs)))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """As a method, it gets `self` as its first argument."""
        return self if instance is None else partial(self, instance)

    def override(self, **options: Any) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self), kwargs=self.kwargs | options)
        return clone

    def partial(self, /, **fixed: Any) -> Self:
        check_argument_names(self.function, fixed, self.fixed)
        clone = self.override()
        clone.fixed = self.fixed | fixed
        return clone

    def expand(self, /, **mapped: Any) -> XComArg:
        check_argument_names(self.function, mapped, ())
        return self._mapped(lambda: CrossProduct(mapped, self.fixed), strict=True)

    def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> XComArg:
        return self._mapped(lambda: KwargsList(kwargs), strict=strict)

    def _mapped(self, read_input: Callable[[], ExpandInput], *, strict: bool) -> XComArg:
        options = self._options((), self.fixed)
        options["task_id"] = get_unique_task_id(
            options["task_id"], options.get("dag"), options.get("task_group")
        )
        operator = OperatorPartial(self.operator_class, options)
        refuse_nested_mapping(operator.kwargs["task_group"])
        return self._finished(operator.over(read_input(), strict=strict, calls=True))

    def _options(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        options = {"python_callable": self.function, "op_args": args, "op_kwargs": kwargs, **self.kwargs}
        options.pop("on_failure_fail_dagrun", None)
        if self.is_teardown and "trigger_rule" in options:
            raise ValueError(f"the teardown {options['task_id']!r} cannot have a trigger_rule")
        return options

    def _finished(self, task: BaseOperator) -> XComArg:
        if not (task.doc or task.doc_md or task.doc_json or task.doc_yaml or task.doc_rst):
            task.doc_md = self.function.__doc__
        if self.is_setup:
            task.as_setup()
        if self.is_teardown:
            task.as_teardown()
        if self.kwargs.get("on_failure_fail_dagrun", self.on_failure_fail_dagrun):
            task.on_failure_fail_dagrun = True
        return task.output

    def __repr__(self) -> str:
        return f"<@task {self.kwargs['task_id']}>"


def check_argument_names(function: Callable[..., Any], names: Iterable[str], fixed: Container[str]) -> None:
    """Check the argument names given to `partial` or `expand` against the function's signature."""
    callee = signature_info(function)
    for name in names:
        if name in fixed:
            raise TypeError(f"the argument {name!r} is given to partial() twice")
        if name not in callee.keywords and not callee.takes_any_keyword:
            hint = checks.suggestion(name, callee.keywords)
            raise TypeError(f"{getattr(function, '__name__', function)}() takes no argument {name!r}{hint}")


def _returns_mapping(function: Callable[..., Any]) -> bool:
    annotation = annotations_of(function).get("return")
    if isinstance(annotation, str):
        # Only this annotation is evaluated: the others may name types that were never imported.
        holder = SimpleNamespace(__annotations__={"return": annotation})
        try:
            annotation = get_type_hints(holder, getattr(function, "__globals__", {}))["return"]
        except (NameError, AttributeError, TypeError, SyntaxError):
            return False
    kind = get_origin(annotation) or annotation
    return isinstance(kind, type) and issubclass(kind, Mapping)


def task_decorator_factory(
    python_callable: Callable[..., Any] | None = None,
    *,
    decorated_operator_class: type[BaseOperator],
    **options: Any,
) -> Any:
    def decorate(function: Callable[..., Any]) -> TaskFunction:
        return TaskFunction(function, decorated_operator_class, **options)

    return decorate if python_callable is None else decorate(python_callable)


_VARIANTS = {
    "python": "decorators._PythonDecoratedOperator",
    "bash": "operators.bash_task.BashTask",
    "branch": "operators.branch_task.BranchTask",
    "short_circuit": "operators.branch_task.ShortCircuitTask",
    "sensor": "sensors.python.SensorTask",
    "virtualenv": "operators.virtualenv.VirtualenvTask",
    "external_python": "operators.virtualenv.ExternalPythonTask",
    "branch_virtualenv": "operators.virtualenv.BranchVirtualenvTask",
    "branch_external_python": "operators.virtualenv.BranchExternalPythonTask",
}


_PROVIDERS_OF_VARIANTS = {
    "analytics": "common.sql",
    "docker": "docker",
    "kubernetes": "cncf.kubernetes",
    "kubernetes_cmd": "cncf.kubernetes",
    "pyspark": "apache.spark",
    "sftp_sensor": "sftp",
    "snowpark": "snowflake",
    "sql": "common.sql",
}


def _variant_of_provider(name: str) -> Callable[..., Any]:
    if not name.startswith("_") and (path := manager.task_decorators().get(name)):
        return cast(Callable[..., Any], import_string(path))
    if provider := _PROVIDERS_OF_VARIANTS.get(name):
        raise AttributeError(f"@task.{name} needs the provider {provider}; {manager.how_to_add(provider)}")
    raise AttributeError(refusal(f"@task.{name}"))


_Condition = Callable[[context.Context], object]
_Decorator = Callable[[TaskFunction], TaskFunction]


def _conditional(condition: _Condition, message: str | None, *, skips_when: bool) -> _Decorator:
    """Implements `@task.run_if` and `@task.skip_if`.

    The condition returns a boolean, or a boolean and a message.
    """

    def decorate(function: TaskFunction) -> TaskFunction:
        if not isinstance(function, TaskFunction):
            raise TypeError("@task.run_if and @task.skip_if go above @task")
        earlier = function.kwargs.get("pre_execute")

        def check(context: context.Context) -> None:
            if earlier:
                earlier(context)
            answer = condition(context)
            verdict, reason = answer if isinstance(answer, tuple) else (answer, None)
            if bool(verdict) == skips_when:
                raise AirflowSkipException(reason or message or "its condition says so")

        return function.override(pre_execute=check)

    return decorate


class _TaskDecorators:
    """`@task`, with its variants as attributes."""

    def __call__(self, python_callable: Callable[..., Any] | None = None, **options: Any) -> Any:
        return self.python(python_callable, **options)

    def run_if(self, condition: _Condition, skip_message: str | None = None) -> _Decorator:
        return _conditional(condition, skip_message, skips_when=False)

    def skip_if(self, condition: _Condition, skip_message: str | None = None) -> _Decorator:
        return _conditional(condition, skip_message, skips_when=True)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _VARIANTS:
            return _variant_of_provider(name)
        module, _, kind = f"slipstream.sdk.{_VARIANTS[name]}".rpartition(".")
        return partial(task_decorator_factory, decorated_operator_class=getattr(import_module(module), kind))


task = _TaskDecorators()


def _as_task(function: Callable[..., Any]) -> TaskFunction:
    if isinstance(function, GroupFunction):
        raise AirflowException("a task group cannot be a setup or a teardown")
    return function.override() if isinstance(function, TaskFunction) else cast(TaskFunction, task(function))


def setup(function: Callable[..., Any]) -> TaskFunction:
    marked = _as_task(function)
    marked.is_setup = True
    return marked


def teardown(function: Callable[..., Any] | None = None, *, on_failure_fail_dagrun: bool = False) -> Any:
    if function is None:
        return partial(teardown, on_failure_fail_dagrun=on_failure_fail_dagrun)
    marked = _as_task(function)
    marked.is_teardown, marked.on_failure_fail_dagrun = True, on_failure_fail_dagrun
    return marked


class GroupFunction:
    """A function decorated with `@task_group`.

    Each call makes a group of the tasks that the function creates, and returns the function's result or else
    the group.
    """

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], fixed: dict[str, Any]) -> None:
        update_wrapper(self, function, updated=())
        self.function = function
        self.group_options: dict[str, Any] = {"group_id": function.__name__, "add_suffix_on_collision": True}
        self.group_options |= options
        self.fixed = fixed

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._fill(None, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else partial(self, instance)

    def override(self, **options: Any) -> "GroupFunction":
        return GroupFunction(self.function, self.group_options | options, self.fixed)

    def partial(self, /, **fixed: Any) -> "GroupFunction":
        check_argument_names(self.function, fixed, self.fixed)
        return GroupFunction(self.function, self.group_options, self.fixed | fixed)

    def expand(self, /, **mapped: Any) -> Any:
        self._refuse_nesting()
        check_argument_names(self.function, mapped, ())
        return self._mapped(CrossProduct(mapped, self.fixed), mapped)

    def expand_kwargs(self, kwargs: Any) -> Any:
        self._refuse_nesting()
        callee = signature_info(self.function)
        if len(callee.keywords) < len(callee.signature.parameters):
            raise TypeError("expand_kwargs() needs a group function without *args or **kwargs")
        return self._mapped(KwargsList(kwargs), [name for name in callee.keywords if name not in self.fixed])

    def _refuse_nesting(self) -> None:
        _, parent = scope.place(self.group_options.get("dag"), self.group_options.get("parent_group"))
        refuse_nested_mapping(parent)

    def _mapped(self, expand_input: ExpandInput, names: Iterable[str]) -> Any:
        parameters = signature_info(self.function).signature.parameters
        defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
        arguments = {name: MappedArgument(expand_input, name, defaults.get(name, NOTSET)) for name in names}
        return self._fill(expand_input, (), arguments)

    def _fill(self, expand_input: ExpandInput | None, args: Iterable[Any], kwargs: dict[str, Any]) -> Any:
        with TaskGroup(**self.group_options) as group:
            group._sdk_expand_input = expand_input
            group.tooltip = group.tooltip or self.function.__doc__ or ""
            group.doc_md = group.doc_md or self.function.__doc__
            result = self.function(*args, **self.fixed | kwargs)
        if expand_input:
            group.set_upstream(expand_input.producers)
        return group if result is None else result


def task_group(python_callable: Callable[..., Any] | str | None = None, **options: Any) -> Any:
    """Takes the arguments of TaskGroup. The group's id is the function's name, unless one is given."""
    if callable(python_callable):
        return GroupFunction(python_callable, options, {})
    # As in Airflow, a group id that is given as a positional argument is ignored.
    return partial(task_group, **options)
