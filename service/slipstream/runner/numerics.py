"""Whether a parent may import numpy and pandas for a file that imports them only inside its tasks."""

import ast
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec

from slipstream.runner.libraries import lies_installed

NUMERICS = frozenset({"numpy", "pandas"})
_NAMED = rb"\b(numpy|pandas)\b"
_STEERING = (
    rb"_THREADS|\b(NPY|NUMPY|PANDAS|OPENBLAS|MKL|OMP)_|dotenv|sys\.path|from sys|addsitedir|import_module"
)


def may_import_ahead(sources: Sequence[bytes]) -> bool:
    """Not if a task could choose another copy of them, or set what they read as they load."""
    text = b"\n".join(sources)
    if not re.search(_NAMED, text) or re.search(_STEERING, text):
        return False
    return not any(map(_is_users, {name for source in sources for name in _imported_in_functions(source)}))


def _imported_in_functions(source: bytes) -> Iterator[str]:
    """Top-level names, where "" stands for a relative import."""
    for function in ast.walk(ast.parse(source)):
        for node in (
            ast.walk(function) if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef) else ()
        ):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield "" if node.level else str(node.module).partition(".")[0]


def _is_users(package: str) -> bool:
    """Then the parse has not seen what it does."""
    if package == "airflow" or package in sys.stdlib_module_names:
        return False
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        return True
    return spec is not None and not lies_installed(spec.origin or "")
