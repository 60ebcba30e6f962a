"""Finds where a template outputs, unquoted, a conf value or param that is given with a manual run."""

from collections.abc import Iterator

from jinja2 import nodes

from slipstream.sdk.params import Param, ParamsDict

# Filters and methods that leave special characters as they are. Any other is assumed to be the author's way
# of quoting.
_KEEP_TEXT = frozenset(
    {"capitalize", "lower", "title", "upper", "lstrip", "rstrip", "strip", "trim", "format", "safe", "string"}
    | {"d", "default", "first", "get", "join", "last", "list", "pop", "sort", "split", "unique"}
)
_NARROWING = frozenset({"enum", "const", "pattern", "format", "oneOf", "anyOf"})


def member(node: nodes.Node) -> tuple[nodes.Node, object] | None:
    """`a.b` or `a["b"]`, as `a` and "b". The key is None if it is computed."""
    if isinstance(node, nodes.Getattr):
        return node.node, node.attr
    if isinstance(node, nodes.Getitem):
        return node.node, node.arg.value if isinstance(node.arg, nodes.Const) else None
    return None


def _is_name(node: nodes.Node, name: str) -> bool:
    return isinstance(node, nodes.Name) and node.name == name


def written_out(tree: nodes.Template, params: ParamsDict) -> Iterator[tuple[nodes.Node, str]]:
    """Yields each such expression with its source.

    `params` are the DAG's, since a task's own are constants.
    """
    sources = _Sources(params)
    for node in tree.find_all((nodes.Assign, nodes.For, nodes.Output)):
        if isinstance(node, nodes.Output):
            yield from ((part, source) for part in node.nodes if (source := sources.of(part)))
        elif isinstance(node, nodes.Assign | nodes.For) and isinstance(node.target, nodes.Name):
            value = node.node if isinstance(node, nodes.Assign) else node.iter
            sources.variables[node.target.name] = sources.of(value)


class _Sources:
    def __init__(self, params: ParamsDict) -> None:
        self._params = params
        self.variables: dict[str, str | None] = {}

    def of(self, node: nodes.Node | None) -> str | None:
        match node:
            case nodes.Name():
                return self.variables.get(node.name)
            case nodes.Getattr() | nodes.Getitem():
                return self._of_member(*member(node))  # type: ignore[misc]
            case nodes.Call(node=nodes.Getattr(node=holder, attr="get"), args=[nodes.Const(value=key), *_]):
                return self._of_member(holder, key)
            case nodes.Call(node=nodes.Getattr(node=holder, attr=method)) if method in _KEEP_TEXT:
                return self._of_any(holder, *node.args)
            case nodes.Filter() if node.name in _KEEP_TEXT:
                return self._of_any(node.node, *node.args)
            case nodes.CondExpr():
                return self._of_any(node.expr1, node.expr2)
            case nodes.And():
                return self.of(node.right)
            case nodes.Or() | nodes.Add() | nodes.Mod() | nodes.Concat() | nodes.List() | nodes.Tuple():
                return self._of_any(*node.iter_child_nodes())
        return None

    def _of_any(self, *parts: nodes.Node | None) -> str | None:
        return next(filter(None, map(self.of, parts)), None)

    def _of_member(self, holder: nodes.Node, key: object) -> str | None:
        if _is_name(holder, "dag_run"):
            return "dag_run.conf" if key == "conf" else None
        param = self._params.declared.get(key) if isinstance(key, str) else None
        if _is_name(holder, "params"):
            return f"params.{key}" if param and _takes_any_text(param) else None
        source = self.of(holder)
        if source == "dag_run.conf" and key is not None:
            return f"dag_run.conf[{key!r}]" if not param or _takes_any_text(param) else None
        return source


def _takes_any_text(param: Param) -> bool:
    schema = param.schema
    if isinstance(schema.get("items"), dict):
        schema = schema["items"]
    if not _NARROWING.isdisjoint(schema):
        return False
    if "type" in schema:
        return any(kind in schema["type"] for kind in ("string", "array", "object"))
    return not isinstance(param.value, int | float)
