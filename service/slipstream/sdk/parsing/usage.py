"""What a task's code and templates mention, found without running them."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType

from slipstream.sdk.authoring.checks import TASK_CALLBACKS
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.basics import listed
from slipstream.sdk.runtime import channel, context
from slipstream.sdk.runtime.signatures import signature_info
from slipstream.sdk.templating.rendering import field_values

WORD = re.compile(r"\w+")


def templates_of(task: BaseOperator) -> Iterator[str]:
    """Inline templates, and the names of template files."""
    return (
        value
        for value in field_values(task, _stored)
        if isinstance(value, str) and task._sdk_needs_jinja(value)
    )


def _stored(holder: object, name: str, default: None) -> object:
    """Like `getattr`, but it does not run a user's property or `__getattr__`."""
    with suppress(AttributeError, KeyError):
        return object.__getattribute__(holder, "__dict__")[name]
    return getattr(type(holder), name, default)


def callable_of(task: BaseOperator) -> Callable[..., object] | None:
    function = _stored(task, "python_callable", None)
    return function if callable(function) else None


def functions_of(task: BaseOperator) -> Iterator[object]:
    yield callable_of(task)
    yield task.operator_class.execute
    for kind in TASK_CALLBACKS:
        yield from listed(getattr(task, f"on_{kind}_callback"))


def params_to_check(task: BaseOperator) -> list[str]:
    """The params that the task declares or overrides. The DAG's own were checked when the run was created."""
    of_dag = getattr(task.dag.params, "declared", {})
    own = getattr(task._sdk_declared_params, "declared", {})
    return [
        name
        for name, param in own.items()
        if (param.inherited_from or param) is not of_dag.get(name) and param.needs_check
    ]


def names_in(function: object) -> Iterator[str]:
    """A function's parameters, and the strings in its body that are keys of the context."""
    if not callable(function):
        return
    yield from signature_info(function).keywords
    pending: list[CodeType] = [function.__code__] if isinstance(function, FunctionType) else []
    while pending:
        for constant in pending.pop().co_consts:
            if isinstance(constant, CodeType):
                pending.append(constant)
            elif isinstance(constant, str) and constant in context.KEYS:
                yield constant


def reads_interval(dag: DAG) -> bool:
    """Whether the DAG's tasks mention both `data_interval_start` and `data_interval_end`."""
    tasks = dag.task_dict.values()
    functions = {id(function): function for task in tasks for function in functions_of(task)}
    words = {name for function in functions.values() for name in names_in(function)}
    templates = {template: task for task in tasks for template in templates_of(task)}
    for template, task in templates.items():
        words.update(
            WORD.findall(_file_text(dag, template) if task._sdk_names_template_file(template) else template)
        )
    return {"data_interval_start", "data_interval_end"} <= words


def _file_text(dag: DAG, name: str) -> str:
    for folder in (dag.folder, *dag.template_searchpath):
        with suppress(OSError, ValueError):  # a command that merely ends like a file's name
            if content := channel.current().read_file(os.path.abspath(os.path.join(folder, name))):
                return content.decode(errors="replace")
    return ""
