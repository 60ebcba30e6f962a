"""Airflow's DagBag: the DAGs of a folder, loaded into this process with the checks that a server makes."""

import os
import sys
import warnings
from datetime import timedelta
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from time import monotonic
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

from slipstream.compat.dialect_inference import shown
from slipstream.core.settings import Settings
from slipstream.runner.job.importer import module_name_of
from slipstream.sdk import scope
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.basics import LoggingMixin
from slipstream.sdk.exceptions import AirflowDagDuplicatedIdException
from slipstream.sdk.parsing.collect import collect
from slipstream.sdk.parsing.describe import describe
from slipstream.sdk.runtime.reporting import format_traceback
from slipstream.sdk.unsupported import UnsupportedError, refusal
from slipstream.testing.setup import dags_folder, make_importable

_Place = str | os.PathLike[str] | None


class FileLoadStat(NamedTuple):
    file: str
    duration: timedelta
    dag_num: int
    task_num: int
    dags: str


class DagBag(LoggingMixin):
    _loading: ClassVar[set[str]] = set()  # a DAG file may itself make a DagBag of its folder

    def __init__(
        self,
        dag_folder: _Place = None,
        include_examples: bool = False,
        safe_mode: bool = True,
        read_dags_from_db: bool = False,
        store_serialized_dags: bool = False,
        load_op_links: bool = True,
        collect_dags: bool = True,
        known_pools: set[str] | None = None,
        bundle_path: _Place = None,
        bundle_name: str | None = None,
    ) -> None:
        from slipstream.sdk.local_run.dag_test import outside_a_run

        outside_a_run("DagBag")
        for name, value in (
            ("read_dags_from_db", read_dags_from_db or store_serialized_dags),
            ("known_pools", known_pools),
        ):
            if value:
                raise UnsupportedError(f"DagBag({name}=...)")
        self.dag_folder = dag_folder or bundle_path or str(dags_folder())
        self.dags: dict[str, DAG] = {}
        self.import_errors: dict[str, str] = {}
        self.dagbag_stats: list[FileLoadStat] = []
        self._stamps: dict[str, int] = {}
        if bundle_path:
            make_importable(Path(bundle_path).absolute())
        if collect_dags:
            self.collect_dags(include_examples=include_examples, safe_mode=safe_mode)

    @property
    def dag_ids(self) -> list[str]:
        return list(self.dags)

    def size(self) -> int:
        return len(self.dags)

    def get_dag(self, dag_id: str, session: object = None) -> DAG | None:
        return self.dags.get(dag_id)

    def bag_dag(self, dag: DAG, root_dag: DAG | None = None) -> None:
        first = self.dags.get(dag.dag_id, dag)
        if first.fileloc != dag.fileloc:
            raise AirflowDagDuplicatedIdException(
                f"the DAG id {dag.dag_id!r} in {dag.fileloc} is already used by {first.fileloc}"
            )
        describe(dag, dag.fileloc, None)
        self.dags[dag.dag_id] = dag

    def collect_dags(
        self,
        dag_folder: _Place = None,
        only_if_updated: bool = True,
        include_examples: bool = False,
        safe_mode: bool = True,
    ) -> None:
        place = Path(os.path.abspath(os.path.expanduser(dag_folder or self.dag_folder)))
        if include_examples:
            warnings.warn("Slipstream has no example DAGs to include", stacklevel=3)
        if not place.exists():  # otherwise a test for import errors would pass silently
            warnings.warn(f"the DAG folder {place} does not exist, so the DagBag is empty", stacklevel=3)
        if place.is_dir():
            make_importable(place)
        for path in _files_in(place, safe_mode=safe_mode) if place.is_dir() else [place]:
            began, found = monotonic(), self.process_file(path, only_if_updated, safe_mode)
            tasks, names = sum(len(dag.task_dict) for dag in found), str([dag.dag_id for dag in found])
            file = f"/{path.relative_to(place) if place.is_dir() else path.name}"
            self.dagbag_stats.append(
                FileLoadStat(file, timedelta(seconds=monotonic() - began), len(found), tasks, names)
            )

    def process_file(
        self, filepath: _Place, only_if_updated: bool = True, safe_mode: bool = True
    ) -> list[DAG]:
        """The file's DAGs. What goes wrong is kept in `import_errors`."""
        from slipstream.dag_processing.folder import mentions_dags

        if filepath is None or not os.path.isfile(filepath):
            return []
        path, name = os.path.abspath(filepath), os.fspath(filepath)
        stamp = os.stat(path).st_mtime_ns
        if path in self._loading or (only_if_updated and self._stamps.get(path) == stamp):
            return []
        self._stamps[path] = stamp
        self.import_errors.pop(name, None)
        self._loading.add(path)
        try:
            source = Path(path).read_bytes()
            return [] if safe_mode and not mentions_dags(source) else self._load(path, source)
        except (Exception, SystemExit) as error:
            self.import_errors[name] = format_traceback(error)
            return []
        finally:
            self._loading.remove(path)
            scope.reset()

    def dagbag_report(self) -> str:
        lines = (
            f"{stat.file}: {stat.dag_num} DAGs, {stat.task_num} tasks, {stat.duration}"
            for stat in self.dagbag_stats
        )
        return "\n".join([f"DagBag of {self.dag_folder}: {self.size()} DAGs", *lines])

    def _load(self, path: str, source: bytes) -> list[DAG]:
        found, evidence = collect(lambda: _execute(path, source)), shown([source])
        for dag in found:
            describe(dag, path, evidence)
        for dag in found:
            self.bag_dag(dag)
        return found

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(refusal(f"DagBag.{name}"))


def _files_in(folder: Path, *, safe_mode: bool) -> list[Path]:
    """The DAG files in a folder, by the server's own rules.

    The scanner is imported late, since DAG files import this module too.
    """
    from slipstream.dag_processing.folder import DagFolder

    syntax: Any = os.environ.get("SLIPSTREAM_IGNORE_SYNTAX") or os.environ.get(
        "AIRFLOW__CORE__DAG_IGNORE_FILE_SYNTAX"
    )
    files = DagFolder(Settings(dags=folder, home=folder, parallelism=1, ignore_syntax=syntax)).scan({}).files
    return [
        folder / name
        for name, file in sorted(files.items())
        if name.endswith(".py") and not file.ignored and (file.mentions_dags or not safe_mode)
    ]


def _execute(path: str, source: bytes) -> ModuleType:
    spec = spec_from_file_location(name := module_name_of(path), path)
    if spec is None:
        raise UnsupportedError(f"a DAG file that is not Python, such as {os.path.basename(path)},")
    module = sys.modules[name] = module_from_spec(spec)
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))  # which leaves no __pycache__
    return module
