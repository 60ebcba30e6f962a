"""Reports a start date that is computed from the current time.

Two parses would not show it: `days_ago(1)` moves once a day. So the source is searched for a start_date that
depends on the clock, and that expression is then evaluated, to see if it is this DAG's.
"""

import ast
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

from slipstream.protocol.diagnostics import Diagnostic, Kind, Severity
from slipstream.runner.inspection.source_locations import Place, Places, Subject
from slipstream.sdk import dates

_CLOCKS = frozenset({"now", "utcnow", "today", "yesterday", "tomorrow", "days_ago", "time_ns"})
_MENTION = re.compile(rf"\b(?:{'|'.join(_CLOCKS)}|time\.time)\b")
_ARGUMENT = "start_date"
_LONGEST_PARSE = timedelta(minutes=10)


class _Reading(NamedTuple):
    """An expression that depends on the clock."""

    file: str
    node: ast.expr


_Moving = dict[str, _Reading]  # by the name of the variable or function that gives it


def inspect(subject: Subject) -> Iterator[Diagnostic]:
    _, spec, places = subject
    if spec.start_date is None:
        return
    fitting = [each for each, value in _start_dates(places) if _is_about(value, spec.start_date)]
    found = min(fitting, key=lambda each: abs(each.node.lineno - (spec.line or 0)), default=None)
    # However it was computed, a date with microseconds came from the clock, unless it is the end of a day.
    if found or spec.start_date.microsecond not in (0, 999_999):
        what = f"{ast.unparse(found.node):.80}" if found else "its start_date"
        yield subject.diagnostic(
            Severity.WARNING,
            Kind.MOVING_START_DATE,
            f"{what} is read from the clock, so the start date moves, and runs may be skipped or never come",
            f"Use a fixed date, such as datetime({spec.start_date.year}, 1, 1), with catchup=False.",
            place=Place(found.file, found.node.lineno) if found else None,
        )


@cache  # for all the DAGs of the file
def _start_dates(places: Places) -> list[tuple[_Reading, object]]:
    files = list(places.sources.loaded)[::-1]  # a module before those that import it
    if not any(_MENTION.search("".join(places.lines(file))) for file in files):
        return []
    moving: _Moving = {}
    readings = [reading for file in files for reading in _search(places.tree(file), file, moving)]
    return [(reading, _evaluated(reading, places)) for reading in readings]


def _search(node: ast.AST, file: str, moving: _Moving) -> Iterator[_Reading]:
    """Follows the statements in order, and keeps `moving` up to date."""
    match node:
        case ast.FunctionDef(name=name, args=arguments, body=body, decorator_list=decorators):
            parameters = {each.arg for each in ast.walk(arguments) if isinstance(each, ast.arg)}
            inner = {key: value for key, value in moving.items() if key not in parameters}
            for child in (*decorators, arguments, *body):
                yield from _search(child, file, inner)
            results = (each.value for each in ast.walk(node) if isinstance(each, ast.Return))
            _bind(name, next(filter(None, (_reading(each, file, inner) for each in results)), None), moving)
            return
        case ast.ImportFrom(names=aliases):
            for alias in aliases:
                if alias.asname and (alias.name in _CLOCKS or alias.name in moving):
                    moving[alias.asname] = _Reading(
                        file, ast.Name(alias.asname, ast.Load(), lineno=node.lineno)
                    )
    for child in ast.iter_child_nodes(node):
        yield from _search(child, file, moving)
    for key, value in _bindings(node):
        if key == _ARGUMENT and (reading := _reading(value, file, moving)):
            yield reading
    if isinstance(node, ast.Assign | ast.AnnAssign):
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            if isinstance(target, ast.Name):
                _bind(target.id, _reading(node.value, file, moving), moving)


def _bind(name: str, reading: _Reading | None, moving: _Moving) -> None:
    if reading:
        moving[name] = reading
    else:
        moving.pop(name, None)


def _bindings(node: ast.AST) -> Iterator[tuple[object, ast.expr | None]]:
    """The names to which this node assigns values, each with its value."""
    match node:
        case ast.keyword(arg=name, value=value):
            yield name, value
        case ast.Dict(keys=keys, values=values):
            yield from ((getattr(key, "value", None), value) for key, value in zip(keys, values, strict=True))
        case ast.arguments(args=names, defaults=defaults, kwonlyargs=keywords, kw_defaults=their_defaults):
            given = [
                *zip(names[::-1], defaults[::-1], strict=False),
                *zip(keywords, their_defaults, strict=True),
            ]
            yield from ((each.arg, default) for each, default in given)
        case ast.Assign(
            targets=[ast.Attribute(attr=key) | ast.Subscript(slice=ast.Constant(value=key)), *_], value=value
        ):
            yield key, value


def _reading(node: ast.expr | None, file: str, moving: _Moving) -> _Reading | None:
    if node is None or isinstance(node, ast.Dict | ast.Lambda):
        return None
    if isinstance(node, ast.Name):
        return moving.get(node.id)
    for part in ast.walk(node):
        match part:
            case ast.Name(id=name) | ast.Attribute(attr=name) if name in moving:
                return _Reading(file, node)
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=given) if (
                name in _CLOCKS or (name == "time" and not given and "time.time" in ast.unparse(part.func))
            ):
                return _Reading(file, node)
    return None


def _evaluated(reading: _Reading, places: Places) -> object:
    path = places.sources.path_of(reading.file)
    modules = (getattr(module, "__dict__", {}) for module in reversed(list(sys.modules.values())))
    names: dict[str, Any] = next((each for each in modules if each.get("__file__") == path), {})
    with suppress(Exception):  # it may need a function's own variables
        return eval(ast.unparse(reading.node), dict(names))
    return None


def _is_about(value: Any, start: datetime) -> bool:
    with suppress(TypeError, ValueError):
        return abs(dates.aware(value, _ARGUMENT) - start) < _LONGEST_PARSE
    return False
