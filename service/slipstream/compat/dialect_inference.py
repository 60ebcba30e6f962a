"""Infers a DAG file's dialect from its imports."""

import ast
from collections.abc import Iterable, Iterator, Sequence

from slipstream.compat import removed
from slipstream.compat.name_table import MODULES, ONLY_IN_AIRFLOW2, ONLY_IN_AIRFLOW3
from slipstream.core.dag.dialects import Choice, Dialect
from slipstream.sdk.parsing.describe import IMPORTS_NATIVE, IMPORTS_SDK

_NATIVE_DAG = frozenset({"slipstream.DAG", "slipstream.dag", "slipstream.*"})
# Airflow 2 still has the import paths that providers' classes had before they moved into provider packages.
_OLD_PATHS = frozenset(
    name for name in removed.MODULES.keys() - MODULES if not name.startswith("airflow.providers.")
) - {"airflow.operators.generic_transfer"}  # which Airflow 3 has too


def shown(sources: Sequence[bytes]) -> Choice | None:
    """The dialect that the imports imply.

    `sources` is the DAG file, then the local modules that it loaded.
    """
    files = [_names_used(source) for source in sources]
    for names in files:  # the first file that imports DAG decides whether it is Slipstream's or Airflow's
        if names & _NATIVE_DAG:
            return IMPORTS_NATIVE
        if any(name.startswith("airflow.") and name.endswith((".DAG", ".dag")) for name in names):
            break
    everything = set().union(*files)
    if _first_used(["airflow.sdk"], everything):
        return IMPORTS_SDK
    old_paths = sorted(_OLD_PATHS & {*everything, *(name.rpartition(".")[0] for name in everything)})
    for dialect, markers in (
        (Dialect.AIRFLOW2, (*ONLY_IN_AIRFLOW2, *old_paths)),
        (Dialect.AIRFLOW3, ONLY_IN_AIRFLOW3),
    ):
        if marker := _first_used(markers, everything):
            return Choice(dialect, f"it imports {marker}")
    return None


def _first_used(markers: Iterable[str], names: set[str]) -> str | None:
    return next((m for m in markers if any(f"{name}.".startswith(f"{m}.") for name in names)), None)


def _names_used(source: bytes) -> set[str]:
    """The dotted names that a file imports, or reaches through an imported module."""
    if b"airflow" not in source and b"slipstream" not in source:
        return set()
    names: set[str] = set()
    bound: dict[str, str] = {}
    chains: list[list[str]] = []
    for node in _executable_nodes(ast.parse(source)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                names.add(alias.name)
                top = alias.name.partition(".")[0]
                bound[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom) and not node.level:
            for alias in node.names:
                bound[alias.asname or alias.name] = name = f"{node.module}.{alias.name}"
                names.add(name)
        elif isinstance(node, ast.Attribute):
            chains.append(_chain(node))
    names.update(".".join([bound[first], *rest]) for first, *rest in chains if first in bound)
    return {name for name in names if name.startswith(("airflow.", "slipstream."))}


def _executable_nodes(tree: ast.AST) -> Iterator[ast.AST]:
    pending = [tree]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.If) and _chain(node.test)[-1] == "TYPE_CHECKING":
            pending += node.orelse
        else:
            pending += ast.iter_child_nodes(node)


def _chain(node: ast.expr) -> list[str]:
    """`a.b.c` as its parts. The first is empty if the expression does not start with a name."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return [node.id if isinstance(node, ast.Name) else "", *reversed(parts)]
