"""The paths of DAGs, runs and tasks in the API, below /api/v2."""

from urllib.parse import quote

from slipstream.common.errors import SlipstreamError


def dag_path(dag_id: str) -> str:
    return f"/dags/{_segment(dag_id)}"


def run_path(dag_id: str, run_id: str) -> str:
    return f"{dag_path(dag_id)}/dagRuns/{_segment(run_id)}"


def task_path(dag_id: str, run_id: str, task_id: str) -> str:
    return f"{run_path(dag_id, run_id)}/taskInstances/{_segment(task_id)}"


def one_id(name: str) -> str:
    if name in ("", "~"):  # to the API, these would mean all of them
        raise SlipstreamError(f"{name!r} is not the id of a DAG, a run or a task")
    return name


def _segment(name: str) -> str:
    return quote(one_id(name), safe="")
