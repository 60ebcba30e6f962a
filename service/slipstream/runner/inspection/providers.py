"""Reports imports of providers that are not installed, also inside functions that have not run yet."""

import ast
import re
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec

from slipstream.protocol.diagnostics import Diagnostic, missing_provider, provider_named_in
from slipstream.runner.inspection.source_locations import Places

_MENTION = re.compile(r"airflow\.providers\.\w+(?:\.\w+)?")
_RUNS_ELSEWHERE = re.compile(r"(?i)virtualenv|external_?python|docker|kubernetes|pyspark")
_CATCHES = re.compile(r"ImportError|ModuleNotFoundError|Exception")


def inspect(places: Places, *, loaded: bool) -> Iterator[Diagnostic]:
    """If the file has `loaded`, only imports in functions are reported, since it did without the others."""
    for file in list(places.sources.loaded):
        if not any(map(_missing, _MENTION.findall("".join(places.lines(file))))):
            continue
        tree = places.tree(file)
        reported = set()
        for line, module, in_function in _imports(tree, _sent_elsewhere(tree), in_function=False):
            if loaded and not in_function:
                continue
            if (
                (mention := _MENTION.match(module))
                and (name := _missing(mention[0]))
                and name not in reported
            ):
                reported.add(name)
                yield missing_provider(name, file, line, in_function=in_function)


@cache
def _missing(module: str) -> str | None:
    """Returns the name of the module's provider, if that is not installed.

    The import hook knows where a provider's name ends, and looking for a module does not execute it.
    """
    parts = module.split(".")
    try:
        for length in range(3, len(parts) + 1):
            if (spec := find_spec(".".join(parts[:length]))) is None or spec.origin != "slipstream":
                break
    # `find_spec` raises ValueError for a stub that a file has put in sys.modules.
    except (ImportError, ValueError) as error:
        return provider_named_in(str(error))
    return None


def _sent_elsewhere(tree: ast.AST) -> set[str]:
    """The functions that run in another environment, with packages of its own."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            if any(_RUNS_ELSEWHERE.search(ast.unparse(each)) for each in node.decorator_list):
                names.add(node.name)
        elif isinstance(node, ast.Call) and _RUNS_ELSEWHERE.search(ast.unparse(node.func)):
            names.update(ast.unparse(each.value) for each in node.keywords if each.arg == "python_callable")
    return names


def _imports(node: ast.AST, elsewhere: set[str], *, in_function: bool) -> Iterator[tuple[int, str, bool]]:
    """The imports that are certain to be executed, once their function is called."""
    if isinstance(node, ast.Import):
        yield from ((node.lineno, alias.name, in_function) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and not node.level:
        yield from ((node.lineno, f"{node.module}.{alias.name}", in_function) for alias in node.names)
    elif not _is_optional(node, elsewhere):
        inside = in_function or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        for child in ast.iter_child_nodes(node):
            yield from _imports(child, elsewhere, in_function=inside)


def _is_optional(node: ast.AST, elsewhere: set[str]) -> bool:
    match node:
        case ast.Try(handlers=handlers):
            return any(not each.type or _CATCHES.search(ast.unparse(each.type)) for each in handlers)
        case ast.With(items=items):
            return any(_CATCHES.search(ast.unparse(item)) for item in items)
        case ast.FunctionDef(name=name):
            return name in elsewhere
    return isinstance(node, ast.If | ast.expr)
