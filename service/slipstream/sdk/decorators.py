"""`@dag` and `@task`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, update_wrapper, wraps
from importlib import import_module
from types import SimpleNamespace
from typing import Any, get_origin, get_type_hints

from slipstream.sdk import context, scope
from slipstream.sdk.dag import DAG
from slipstream.sdk.operator import BaseOperator
from slipstream.sdk.operators.python import PythonOperator
from slipstream.sdk.signatures import shape_of
from slipstream.sdk.unsupported import refusal, unsupported
from slipstream.sdk.xcom_arg import XComArg


def dag(dag_id: str | Callable[..., Any] = "", *args: Any, **options: Any) -> Any:
    """Turn a function into a factory of DAGs. Its arguments become the DAG's params."""
    if callable(dag_id):
        return dag("", *args, **options)(dag_id)
    name = dag_id

    def decorate(function: Callable[..., Any]) -> Callable[..., DAG]:
        @wraps(function)
        def factory(*values: Any, **named: Any) -> DAG:
            signature = shape_of(function).signature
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


class DecoratedOperator(BaseOperator):
    """Makes an operator that takes a callable and its arguments into a kind of `@task`. It comes first."""

    custom_operator_name: str | None = "@task"

    def __init__(
        self,
        *,
        task_id: str,
        python_callable: Callable[..., Any],
        op_args: Sequence[Any],
        op_kwargs: dict[str, Any],
        **kwargs: Any,
    ) -> None:
        shape, defaults = shape_of(python_callable), kwargs["default_args"]
        try:
            given = shape.signature.bind_partial(*op_args, **op_kwargs).arguments
        except TypeError as error:
            raise TypeError(f"task {task_id!r} {error}") from None
        inherited = {
            name: defaults[name] for name in shape.keywords if name in defaults and name not in given
        }
        for name in shape.required:
            if name not in given and name not in inherited and name not in context.KEYS:
                raise TypeError(f"task {task_id!r} is missing the argument {name!r}")
        owner = kwargs.get("dag") or scope.current_dag()
        super().__init__(
            task_id=owner.unused_task_id(task_id) if owner else task_id,
            python_callable=python_callable,
            op_args=op_args,
            op_kwargs=inherited | op_kwargs,
            **kwargs,
        )
        if not (self.doc or self.doc_md or self.doc_json or self.doc_yaml or self.doc_rst):
            self.doc_md = python_callable.__doc__


class _PythonDecoratedOperator(DecoratedOperator, PythonOperator):
    pass


class TaskFunction:
    """A function under `@task`. Each call adds a task to the DAG, and gives its future output."""

    def __init__(
        self, function: Callable[..., Any], operator_class: type[BaseOperator], **options: Any
    ) -> None:
        if not callable(function):
            raise TypeError(f"@task takes keyword arguments only, such as task_id={function!r:.100}")
        update_wrapper(self, function, updated=())
        self.function = function
        self.operator_class = operator_class
        self.kwargs = options
        if "task_id" not in options:
            options["task_id"] = function.__name__
        if options.get("multiple_outputs") is None:
            options["multiple_outputs"] = _returns_mapping(function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> XComArg:
        return self.operator_class(
            python_callable=self.function, op_args=args, op_kwargs=kwargs, **self.kwargs
        ).output

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """As a method, it gets `self` as its first argument."""
        return self if instance is None else partial(self, instance)

    def override(self, **options: Any) -> "TaskFunction":
        return type(self)(self.function, self.operator_class, **self.kwargs | options)

    def __repr__(self) -> str:
        return f"<@task {self.kwargs['task_id']}>"

    partial = expand = expand_kwargs = unsupported("dynamic task mapping (partial, expand)")


def _returns_mapping(function: Callable[..., Any]) -> bool:
    annotation = getattr(function, "__annotations__", {}).get("return")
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


class _TaskDecorators:
    """`@task`, with its variants as attributes."""

    def __call__(self, python_callable: Callable[..., Any] | None = None, **options: Any) -> Any:
        return self.python(python_callable, **options)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _VARIANTS:
            raise AttributeError(refusal(f"@task.{name}"))
        module, _, kind = f"slipstream.sdk.{_VARIANTS[name]}".rpartition(".")
        return partial(task_decorator_factory, decorated_operator_class=getattr(import_module(module), kind))


task = _TaskDecorators()
