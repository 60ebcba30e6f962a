"""Finds the file and line at which a task, a function or a text is written in the DAG folder."""

import ast
import linecache
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NamedTuple

from slipstream.core.dag.spec import DagSpec
from slipstream.protocol.diagnostics import Diagnostic, Kind, Severity
from slipstream.runner.job.sources import Sources
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.authoring.operator import BaseOperator

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Place(NamedTuple):
    file: str
    line: int | None


class Places:
    def __init__(self, sources: Sources, file: str) -> None:
        self.sources = sources
        self.file = file
        self._of_tasks: dict[tuple[int, str], Place] = {}
        self._names: dict[str, str | None] = {}
        self._trees: dict[str, ast.Module] = {}
        self._functions: dict[str, dict[int, list[Function]]] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Notes where each task is made. The SDK does not, since every run of a file would pay for it."""
        admit = DAG._sdk_admit

        def noting(dag: DAG, task: BaseOperator) -> None:
            admit(dag, task)
            if place := self._caller(sys._getframe()):
                self._of_tasks[id(dag), task.task_id] = place

        DAG._sdk_admit = noting  # type: ignore[assignment]
        try:
            yield
        finally:
            DAG._sdk_admit = admit  # type: ignore[method-assign]

    def of_task(self, task: BaseOperator) -> Place:
        return self._of_tasks.get((id(task.dag), task.task_id)) or Place(self.file, task.dag._sdk_line)

    def of_text(self, text: str, near: Place) -> Place:
        """The nearest line of the same file that holds the text.

        Later lines are preferred to earlier ones.
        """
        start = near.line or 0
        holders = [number for number, line in enumerate(self.lines(near.file), 1) if text in line]
        best = min(holders, key=lambda n: n - start if n >= start else 8 * (start - n), default=near.line)
        return Place(near.file, best)

    def lines(self, file: str) -> list[str]:
        """The lines of a module that was loaded, as it was compiled."""
        return linecache.getlines(self.sources.path_of(file))

    def tree(self, file: str) -> ast.Module:
        if file not in self._trees:
            self._trees[file] = ast.parse("".join(self.lines(file)))
        return self._trees[file]

    def functions(self, file: str) -> dict[int, list[Function]]:
        """The functions, by the line that their code objects name, which is that of the first decorator."""
        if file not in self._functions:
            by_line = self._functions[file] = {}
            for node in ast.walk(self.tree(file)):
                if isinstance(node, Function):
                    first = [*getattr(node, "decorator_list", ()), node][0]
                    by_line.setdefault(first.lineno, []).append(node)
        return self._functions[file]

    def _caller(self, frame: FrameType | None) -> Place | None:
        """The innermost frame in the DAG folder, skipping the constructors of the folder's own operators."""
        while frame:
            path = frame.f_code.co_filename
            if path not in self._names:
                self._names[path] = self.sources.name_of(path) if path.startswith("/") else None
            name = self._names[path]
            is_constructor = frame.f_code.co_name == "__init__"
            if name and not (is_constructor and isinstance(frame.f_locals.get("self"), BaseOperator)):
                return Place(name, frame.f_lineno)
            frame = frame.f_back
        return None


class Subject(NamedTuple):
    """The DAG that is being inspected."""

    dag: DAG
    spec: DagSpec
    places: Places

    def diagnostic(
        self,
        severity: Severity,
        kind: Kind,
        message: str,
        fix: str,
        *,
        task: BaseOperator | None = None,
        place: Place | None = None,
    ) -> Diagnostic:
        place = place or (self.places.of_task(task) if task else Place(self.places.file, self.spec.line))
        return Diagnostic(
            severity=severity,
            kind=kind,
            file=place.file,
            line=place.line,
            dag_id=self.spec.dag_id,
            task_id=task.task_id if task else None,
            message=message,
            fix=fix,
        )
