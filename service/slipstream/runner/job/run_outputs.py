"""Tells a file that a run's own task has written into the DAG folder from one that was deployed meanwhile.

A run reads its snapshot of the folder, so that a deploy does not change it halfway. But a task may write a
script or a module for the next task to run, and that must be read from disk, as it is in Airflow.
"""

import ast
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from slipstream.protocol.calls import WasTaskRunning
from slipstream.protocol.jobs import Program, RunInfo
from slipstream.runner.job.channel import RunnerChannel
from slipstream.runner.job.sources import Sources

_MODULE_FILE = re.compile(r"\b\w+\.py\b")
_DEPLOY_SECONDS = 30  # files that change within this time of each other count as one deploy


def is_output(channel: RunnerChannel, program: Program, run: RunInfo, name: str) -> bool:
    """Whether a file that differs from the run's version of it is to be read from disk."""
    if program.maybe_written is None or (name in program.sources and name not in program.maybe_written):
        return False
    if program.unpacked_in:  # only tasks write into a worker's copy of a version
        return True
    sources = channel.sources
    changed_at = _changed_at(path := sources.path_of(name))
    if any(os.lstat(link).st_ctime >= changed_at for link in _links_to(Path(path))):
        return False  # a link was swapped, and now leads to this file
    if any(abs(at - changed_at) < _DEPLOY_SECONDS for at in _deploy_times(sources, program, run, path)):
        return False
    at = datetime.fromtimestamp(changed_at, UTC)
    return channel.connection.call(WasTaskRunning(dag_id=run.dag_id, run_id=run.run_id, at=at)).found


def named_modules(trees: Mapping[str, ast.AST], dag_file: str) -> tuple[str, ...]:
    """The imported modules whose file the code names, as it would in order to write one."""
    if len(trees) == 1:
        return ()
    named = {
        file_name
        for tree in trees.values()
        for parent in ast.walk(tree)
        if not isinstance(parent, ast.Expr)  # such as a docstring
        for node in ast.iter_child_nodes(parent)
        for file_name in _files_named_by(node)
    }
    return tuple(name for name in trees if name != dag_file and os.path.basename(name) in named)


def _files_named_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Constant(value=str(text)):
            return _MODULE_FILE.findall(text)
        case ast.Attribute(value=ast.Name(id=module) | ast.Attribute(attr=module), attr="__file__"):
            return [f"{module}.py"]
    return []


def _deploy_times(sources: Sources, program: Program, run: RunInfo, changed: str) -> Iterator[float]:
    """When the DAG's own modules were replaced. A fresh checkout also rewrites those that are the same."""
    began = (run.start_date or run.run_after).timestamp()
    # A `chmod -R` moves only the ctime of a module. So does `cp -p`, but then also that of the changed file.
    rewritten_at = _modified_at if _modified_at(changed) > began else _changed_at
    for name, digest in program.sources.items():
        path = sources.path_of(name)
        if name not in (program.maybe_written or ()) and (
            rewritten_at(path) > began or sources.differs_on_disk(name, digest)
        ):
            yield _changed_at(path)


def _modified_at(path: str) -> float:
    with suppress(OSError):
        return os.stat(path).st_mtime
    return 0


def _changed_at(path: str) -> float:
    """The ctime, since programs such as `cp -p` and `tar` set the modification time to an earlier one."""
    with suppress(OSError):
        return os.stat(path).st_ctime
    return 0


def _links_to(path: Path) -> Iterator[Path]:
    """The symbolic links that are followed on the way to a file that exists."""
    for step in (path, *path.parents):
        if step.is_symlink():
            yield step
            yield from _links_to(step.parent.resolve() / step.readlink())
