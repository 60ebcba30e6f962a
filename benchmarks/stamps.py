"""Reads the timestamps that the workloads' tasks write: when each task's code ran, and in which process."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from engines import Engine

DAGS = Path(__file__).with_name("dags")


def source_of(workload: str) -> str:
    return (DAGS.parent / f"{workload}.py").read_text()


@contextlib.contextmanager
def dag_folder(sources: Mapping[str, str], *borrowed: str) -> Iterator[Path]:
    """A scratch folder with these modules, those `borrowed` from dags/, and what it takes to stamp."""
    with tempfile.TemporaryDirectory(prefix="dags-") as folder:
        for name in ("stamp", "stamping", *borrowed):
            shutil.copy(DAGS / f"{name}.py", folder)
        for name, source in sources.items():
            Path(folder, f"{name}.py").write_text(source)
        yield Path(folder)


def stamped(scratch: Path, run_ids: str, tasks: int | None = None, *, isolated: bool = True) -> list[float]:
    """The times so far, in order, of the runs that match a glob. There must be as many as `tasks`."""
    rows = [
        line.split() for path in scratch.glob(f"{run_ids}.stamps") for line in path.read_text().splitlines()
    ]
    if tasks not in (None, len(rows)):
        raise RuntimeError(f"{run_ids}: {len(rows)} stamps for {tasks} tasks")
    if isolated and len({pid for _, pid in rows}) != len(rows):
        raise RuntimeError(f"{run_ids}: two tasks ran in one process")
    return sorted(float(at) for at, _ in rows)


def timed_run(e: Engine, dag_id: str, run_id: str, *, isolated: bool = True) -> list[float]:
    """The seconds from the trigger to each task's code, in order."""
    began = time.time()
    e.trigger(dag_id, run_id)
    time.sleep(0.25)  # so that no polling request competes with the first task
    e.succeed(dag_id, run_id)
    tasks = len(e.get(f"/dags/{dag_id}/tasks")["tasks"])
    return [at - began for at in stamped(e.home, run_id, tasks, isolated=isolated)]


def hop_ms(times: list[float]) -> float:
    return 1000 * (times[-1] - times[0]) / (len(times) - 1)
