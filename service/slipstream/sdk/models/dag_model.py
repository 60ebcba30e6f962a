"""Airflow's `DagModel`: what the server knows of a DAG."""

import os
from datetime import datetime
from functools import cached_property
from typing import Any, Self

from slipstream.protocol.calls import DagDetails, FindDag
from slipstream.sdk.models import queries
from slipstream.sdk.models.orm import Table
from slipstream.sdk.runtime.channel import ask
from slipstream.sdk.runtime.instances import DagRun
from slipstream.sdk.unsupported import refusal

# They are no properties, since on the class each of these names stands for a column.
_ATTRIBUTES: dict[str, Any] = {
    "description": lambda details: details.description,
    "owners": lambda details: ", ".join(details.owners),
    "relative_fileloc": lambda details: details.file,
    "fileloc": lambda details: os.path.join(os.environ["AIRFLOW__CORE__DAGS_FOLDER"], details.file),
    "next_dagrun": lambda details: _of_next_tick(details, "start"),
    "next_dagrun_create_after": lambda details: _of_next_tick(details, "run_after"),
    "next_dagrun_data_interval_start": lambda details: _of_next_tick(details, "start"),
    "next_dagrun_data_interval_end": lambda details: _of_next_tick(details, "end"),
}


def _of_next_tick(details: DagDetails, field: str) -> datetime | None:
    return getattr(details.next_tick, field, None)


class DagModel(metaclass=Table):
    def __init__(self, dag_id: str, is_paused: bool) -> None:
        self.dag_id = dag_id
        self.safe_dag_id = dag_id.replace(".", "__dot__")
        self.is_paused = is_paused
        self.is_active = True  # the server tells of no other DAG

    @classmethod
    def get_dagmodel(cls, dag_id: str, session: object = None) -> Self | None:
        facts = ask(FindDag(dag_id=dag_id)).dag
        return cls(dag_id, facts.is_paused) if facts else None

    get_current = get_dagmodel

    @classmethod
    def get_paused_dag_ids(cls, dag_ids: list[str], session: object = None) -> set[str]:
        return {model.dag_id for model in map(cls.get_dagmodel, dag_ids) if model and model.is_paused}

    def get_is_paused(self, *, session: object = None) -> bool:
        return self.is_paused

    def get_is_active(self, *, session: object = None) -> bool:
        return self.is_active

    def get_last_dagrun(
        self, session: object = None, include_externally_triggered: bool = False
    ) -> DagRun | None:
        return queries.get_last_dagrun(self.dag_id, session, include_externally_triggered)

    @cached_property
    def _details(self) -> DagDetails:
        return queries.dag_details(self.dag_id, "this attribute of DagModel")

    def __getattr__(self, name: str) -> Any:
        if name not in _ATTRIBUTES:
            raise AttributeError(refusal(f"DagModel.{name}"))
        return _ATTRIBUTES[name](self._details)
