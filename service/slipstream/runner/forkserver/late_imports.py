"""Whether a fork server may import, in advance, the libraries that a DAG file imports only inside its tasks.

Once a task has begun, it is too late to give it a process without those libraries. So this is allowed only
if nothing in the file's code could choose another copy of a library, or set a variable that one reads.
"""

import ast
import sys
from collections.abc import Iterable

from slipstream.runner.forkserver import libraries

_CHANGE_HOW_IMPORTS_WORK = frozenset(
    """
    __import__ addsitedir environb eval exec import_module import_string importlib putenv runpy unsetenv
    """.split()  # noqa: SIM905
)
_OF_SYS = frozenset({"path", "modules", "meta_path", "path_hooks", "*"})
_ENVIRONMENT_READS = frozenset({"get", "copy", "items", "keys", "values"})


def may_preload(trees: Iterable[ast.AST]) -> bool:
    """`trees` are those of the DAG file and of the folder's modules that it has imported."""
    return all(
        _is_harmless(node, parent)
        for tree in trees
        for parent in ast.walk(tree)
        for node in ast.iter_child_nodes(parent)
    )


def _is_harmless(node: ast.AST, parent: ast.AST) -> bool:
    match node:
        case ast.Name(id="environ") | ast.Attribute(attr="environ"):
            return _leaves_libraries_variables_alone(parent)
        case ast.Attribute(value=ast.Name(id="sys"), attr=name):
            return name not in _OF_SYS
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name not in _CHANGE_HOW_IMPORTS_WORK
        case ast.Import(names=aliases):
            return all(_is_known(alias.name) and not _is_renamed(alias) for alias in aliases)
        case ast.ImportFrom(module="sys", names=aliases):
            return _OF_SYS.isdisjoint(alias.name for alias in aliases)
        case ast.ImportFrom(level=0, module=str(module), names=aliases):
            return all(_is_known(f"{module}.{alias.name}") and not _is_renamed(alias) for alias in aliases)
        case ast.ImportFrom():  # a relative import at the top level has been executed, and so is in `trees`
            return isinstance(parent, ast.Module)
    return True


def _is_known(name: str) -> bool:
    """Whether the name is a listed library, or belongs to a checked module of the DAG folder."""
    if libraries.is_listed(name) or libraries.is_local(name):
        return True
    module, _, member = name.rpartition(".")
    return libraries.is_local(module) and member in vars(sys.modules[module])


def _is_renamed(alias: ast.alias) -> bool:
    """Whether the import gives an alias to a name that is checked here, whose uses would then be missed."""
    return bool(alias.asname) and alias.name in ("sys", "environ", *_CHANGE_HOW_IMPORTS_WORK)


def _leaves_libraries_variables_alone(use: ast.AST) -> bool:
    """`use` is the expression around `os.environ`."""
    match use:
        case ast.Subscript(ctx=ast.Load()) | ast.Compare() | ast.Dict():
            return True
        case ast.Subscript(slice=ast.Constant(value=str(variable))):
            return not libraries.is_read_at_import(variable)
        case ast.Attribute(attr=method):
            return method in _ENVIRONMENT_READS
    return False
