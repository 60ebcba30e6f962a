"""Finding the DAGs that a file defines."""

from collections.abc import Callable
from types import ModuleType

from slipstream.sdk import scope
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.exceptions import AirflowDagDuplicatedIdException


def collect(run_file: Callable[[], ModuleType]) -> list[DAG]:
    """Execute a file. Its DAGs are those in its globals, and those made by `with DAG` or `@dag`."""
    scope.reset()
    module = run_file()
    # This checks the type, because isinstance would make a lazy proxy among the globals load its target.
    exposed = [value for value in vars(module).values() if issubclass(type(value), DAG)]
    found: dict[str, DAG] = {}
    for dag in (*(entered for entered in scope.entered_dags if entered.auto_register), *exposed):
        dag.fileloc = vars(module).get("__file__") or dag.fileloc
        dag._sdk_line = dag._sdk_lines_by_module.get(module.__name__)
        first = found.setdefault(dag.dag_id, dag)
        if first is not dag:
            where = f", first on line {first._sdk_line}" if first._sdk_line else ""
            error = AirflowDagDuplicatedIdException(f"this file defines the DAG {dag.dag_id!r} twice{where}")
            raise dag._sdk_located(error)
    return list(found.values())
