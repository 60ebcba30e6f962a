"""Airflow's `XCom` class, for reading the values of any run."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from slipstream.common import values
from slipstream.protocol.calls import PullXComs
from slipstream.sdk.basics import XCOM_RETURN_KEY
from slipstream.sdk.models.orm import Table
from slipstream.sdk.models.queries import Texts, as_filter, find_runs
from slipstream.sdk.runtime.pulling import fetch


class _Rows(list["XCom"]):
    """A list of results, with the `all` and `first` methods of an SQLAlchemy query."""

    def all(self) -> list["XCom"]:
        return list(self)

    def first(self) -> "XCom | None":
        return self[0] if self else None


class XCom(metaclass=Table):
    def __init__(self, dag_id: str, task_id: str, map_index: int, key: str, value: Any) -> None:
        self.dag_id = dag_id
        self.task_id = task_id
        self.map_index = map_index
        self.key = key
        self.value = value

    @classmethod
    def get_many(
        cls,
        execution_date: datetime | None = None,
        key: str | None = None,
        task_ids: Texts = None,
        dag_ids: Texts = None,
        map_indexes: int | Iterable[int] | None = None,
        include_prior_dates: bool = False,
        limit: int | None = None,
        session: object = None,
        *,
        run_id: str | None = None,
    ) -> _Rows:
        """Newest first within each run."""
        if (execution_date is None) == (run_id is None):
            raise ValueError("XComs are looked up by either a run_id or an execution_date")
        if map_indexes is not None:
            map_indexes = (map_indexes,) if isinstance(map_indexes, int) else tuple(map_indexes)
        rows = _Rows()
        for run in reversed(find_runs(dag_ids, run_id, execution_date)):
            pull = PullXComs(
                dag_id=run.dag_id,
                run_id=run.run_id,
                task_ids=as_filter(task_ids),
                key=key or None,
                map_indexes=map_indexes,
                include_prior_dates=include_prior_dates,
            )
            for found in fetch(pull)[: limit and limit - len(rows)]:
                rows.append(
                    cls(run.dag_id, found.task_id, found.map_index, found.key, values.decode(found.value))
                )
        return rows

    @classmethod
    def get_one(
        cls,
        execution_date: datetime | None = None,
        key: str | None = None,
        task_id: str | None = None,
        dag_id: str | None = None,
        include_prior_dates: bool = False,
        session: object = None,
        *,
        run_id: str | None = None,
        map_index: int | None = None,
    ) -> Any:
        rows = cls.get_many(
            execution_date, key, task_id, dag_id, map_index, include_prior_dates, 1, run_id=run_id
        )
        return rows[0].value if rows else None

    @classmethod
    def get_value(cls, *, ti_key: Any, key: str | None = XCOM_RETURN_KEY, session: object = None) -> Any:
        place = {name: getattr(ti_key, name) for name in ("dag_id", "task_id", "run_id", "map_index")}
        return cls.get_one(key=key, **place)

    @staticmethod
    def deserialize_value(result: "XCom") -> Any:
        return result.value
