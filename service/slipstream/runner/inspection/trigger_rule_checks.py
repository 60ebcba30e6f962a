"""Reports joins that a branch always skips, and leaf tasks that hide failures."""

import ast
from collections.abc import Iterator
from inspect import unwrap
from types import FunctionType

from slipstream.core.dag.graph import Graph
from slipstream.core.states import TriggerRule
from slipstream.protocol.diagnostics import Diagnostic, Kind, Severity
from slipstream.runner.inspection.graph_checks import RunSimulator
from slipstream.runner.inspection.source_locations import Function, Places, Subject
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.operators.branch import BranchMixIn, ShortCircuitOperator, SkipMixin
from slipstream.sdk.parsing.usage import callable_of

_Choice = frozenset[str] | None  # None stands for a single task whose id is not known
_MAKE_TEXT = frozenset({"format", "join", "lower", "upper", "replace", "strip", "str"})


class _UnknownError(Exception):
    """The function may return anything, such as a list of all the tasks after it."""


def inspect(subject: Subject) -> Iterator[Diagnostic]:
    dag, spec, places = subject
    if not any(task.may_skip or task.trigger_rule is TriggerRule.ALL_DONE for task in spec.tasks):
        return
    simulator = RunSimulator(Graph(spec.tasks))
    for branch in dag.tasks:
        for name in simulator.skipped_joins(branch.task_id, _choices(branch, places)):
            join = dag.get_task(name)
            yield subject.diagnostic(
                Severity.WARNING,
                Kind.SKIPPED_JOIN,
                f"it never runs: {branch.task_id} always skips one of the tasks before it, "
                f"and its trigger rule {join.trigger_rule} then skips it too",
                'Give it trigger_rule="none_failed_min_one_success".',
                task=join,
            )
    for name, failing_task in simulator.hiding_leaves(fail_fast=spec.fail_fast):
        if not _may_raise(leaf := dag.get_task(name), places):
            yield subject.diagnostic(
                Severity.WARNING,
                Kind.HIDDEN_FAILURE,
                f"it ends the DAG with the rule all_done, so a run succeeds even if {failing_task} fails",
                "Make it a teardown, with .as_teardown() in place of the rule, or add a last task with "
                "the default rule after the tasks that matter.",
                task=leaf,
            )


def _may_raise(task: BaseOperator, places: Places) -> bool:
    """Whether the task's code has a `raise`. Such a leaf usually exists to fail the run on purpose."""
    found = _definition(callable_of(task) or task.operator_class.execute, places)
    return bool(found and any(isinstance(node, ast.Raise) for node in ast.walk(found)))


def _choices(task: BaseOperator, places: Places) -> list[frozenset[str]]:
    """The sets of tasks that a branch may follow. Empty if that cannot be told, or it is no branch."""
    kind = task.operator_class
    if not issubclass(kind, SkipMixin) or issubclass(kind, ShortCircuitOperator) or task.is_mapped:
        return []
    try:
        returned = set(_returned(task, places))
    except _UnknownError:
        return []
    if None in returned:
        returned.update(frozenset([child]) for child in task.downstream_task_ids)
    groups, tasks = task.dag.task_group_dict, task.dag.task_dict
    return [
        frozenset(
            [name for name in choice if name in tasks]
            + [root.task_id for name in choice if name in groups for root in groups[name].roots]
        )
        for choice in returned
        if choice is not None
    ]


def _returned(task: BaseOperator, places: Places) -> Iterator[_Choice]:
    if hasattr(task, "follow_task_ids_if_true"):
        for side in ("true", "false"):
            yield _named(getattr(task, f"follow_task_ids_if_{side}"))
        return
    function = callable_of(task) or getattr(task.operator_class, "choose_branch", None)
    definition = _definition(function, places)
    if definition is None or not isinstance(task, BranchMixIn):
        raise _UnknownError
    if isinstance(definition, ast.Lambda):
        results: list[ast.expr | None] = [definition.body]
    else:
        results = [node.value for node in _own_nodes(definition) if isinstance(node, ast.Return)]
    for result in results:
        yield from _values(result, definition, unwrap(function).__globals__)  # type: ignore[arg-type]


def _values(node: ast.expr | None, function: Function, module: dict[str, object]) -> Iterator[_Choice]:
    match node:
        case None | ast.Constant(value=None):
            yield frozenset()
        case ast.Constant(value=value):
            yield _named(value)
        case ast.IfExp(body=first, orelse=second):
            yield from _values(first, function, module)
            yield from _values(second, function, module)
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            choices = [choice for item in items for choice in _values(item, function, module)]
            if len(items) == 1:
                yield from choices
            elif None in choices:
                raise _UnknownError
            else:
                yield frozenset().union(*filter(None, choices))
        case ast.Name(id=name):
            yield from _values_of_name(name, function, module)
        case ast.JoinedStr() | ast.Attribute(attr="task_id") | ast.BinOp(left=ast.Constant(value=str())):
            yield None
        case ast.Call(func=ast.Attribute(attr=called) | ast.Name(id=called)) if (
            called in _MAKE_TEXT or called == "choice"
        ):
            yield None
        case _:
            raise _UnknownError


def _values_of_name(name: str, function: Function, module: dict[str, object]) -> Iterator[_Choice]:
    nodes = list(_own_nodes(function))
    if any(isinstance(node, ast.arg) and node.arg == name for node in nodes):
        raise _UnknownError
    stores = [n for n in nodes if isinstance(n, ast.Name) and n.id == name and isinstance(n.ctx, ast.Store)]
    if not stores:
        if not isinstance(module.get(name), str):
            raise _UnknownError
        yield _named(module[name])
        return
    values = [n.value for n in nodes if isinstance(n, ast.Assign) and any(t in stores for t in n.targets)]
    # A list may grow after it is assigned.
    if len(values) < len(stores) or any(isinstance(v, ast.List | ast.Set | ast.Name) for v in values):
        raise _UnknownError
    for value in values:
        if any(isinstance(n, ast.Name) and n.id == name for n in ast.walk(value)):
            raise _UnknownError
        yield from _values(value, function, module)


def _named(value: object) -> frozenset[str]:
    names = value if isinstance(value, list | tuple | set) else [value]
    if not all(isinstance(name, str) for name in names):
        raise _UnknownError
    return frozenset(names)  # type: ignore[arg-type]


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, Function):
            yield child
            yield from _own_nodes(child)


def _definition(function: object, places: Places) -> Function | None:
    """Finds the definition of a function in the DAG folder. Returns None if two lambdas share its line."""
    function = unwrap(function) if callable(function) else None
    if not isinstance(function, FunctionType):
        return None
    code = function.__code__
    if (file := places.sources.name_of(code.co_filename)) not in places.sources.loaded:
        return None
    on_its_line = places.functions(file).get(code.co_firstlineno, [])
    found = [each for each in on_its_line if getattr(each, "name", "<lambda>") == code.co_name]
    return found[0] if len(found) == 1 else None
