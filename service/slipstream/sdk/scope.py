"""Which `with DAG(...)` blocks are open, and which DAGs the file has entered so far."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from slipstream.sdk.dag import DAG

open_dags: list["DAG"] = []
entered_dags: list["DAG"] = []


def current_dag() -> "DAG | None":
    return open_dags[-1] if open_dags else None
