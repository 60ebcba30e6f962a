"""Warnings about what a DAG asks for that has no effect here, and cannot change a result."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from slipstream.common.words import listed
from slipstream.core.slot_groups import executor_named
from slipstream.sdk.authoring import checks
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.authoring.defaults import arguments_of
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.parsing.usage import callable_of
from slipstream.sdk.runtime.signatures import signature_info
from slipstream.sdk.unsupported import refusal

_IGNORED: dict[str, Callable[[BaseOperator], object]] = {
    "resources": lambda task: task.resources,
    "executor": lambda task: task.executor and not executor_named(str(task.executor)),
    "clearing across DAGs": lambda task: task.task_type == "ExternalTaskMarker",
}
_STORES = frozenset({"task_state_store", "asset_state_store"})


def warnings_for(dag: DAG, tasks: Sequence[BaseOperator]) -> Iterator[str]:
    for name in sorted(dag._sdk_ignored_arguments):
        yield f"{refusal(name)}, and is ignored"
    for what, applies_to in _IGNORED.items():
        if task_ids := [task.task_id for task in tasks if applies_to(task)]:
            yield f"{refusal(what)}, and is ignored on {listed(task_ids, at_most=3)}"
    holders: list[DAG | BaseOperator] = [dag, *tasks]
    for name in sorted({name for holder in holders for name in checks.uncallable_callbacks(holder)}):
        yield f"an {name} is not callable; pass the function without calling it"
    functions = {id(function): function for task in tasks if (function := callable_of(task))}
    for name in sorted(
        {name for each in functions.values() for name in signature_info(each).keywords} & _STORES
    ):
        yield f"{refusal(name)}, so a function that takes it gets its own default"
    yield from _unused_defaults(dag, tasks)


def grouped(by_task: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Each warning once, with the tasks that it is about."""
    task_ids: dict[str, list[str]] = {}
    for task_id, warnings in by_task.items():
        for warning in warnings:
            task_ids.setdefault(warning, []).append(task_id)
    return (f"on {listed(names, at_most=3)}: {warning}" for warning, names in task_ids.items())


def _unused_defaults(dag: DAG, tasks: Sequence[BaseOperator]) -> Iterator[str]:
    if not dag.default_args:
        return
    classes: set[type] = {BaseOperator, *(task.operator_class for task in tasks)}
    taken = {"provide_context"}.union(*map(arguments_of, classes))
    for task in tasks:
        if task.custom_operator_name and (function := callable_of(task)):
            taken.update(signature_info(function).keywords)
    for name in sorted(map(str, dag.default_args.keys() - taken)):
        yield f"no task takes {name!r} from default_args, so it has no effect{checks.suggestion(name, taken)}"
