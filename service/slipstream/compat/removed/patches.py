"""Patches providers' modules as they load, to restore removed behaviour that Airflow 2 DAGs rely on."""

from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from slipstream.compat import removed
from slipstream.sdk.runtime.instances import active_dialect_defaults


def _restore_names(module: ModuleType) -> None:
    own = vars(module).get("__getattr__")

    def look_up(name: str) -> Any:
        if own and name not in removed.NAMES[module.__name__]:
            return own(name)
        return removed.look_up(module.__name__, name)

    vars(module)["__getattr__"] = look_up


def _restore_pandas_methods(module: ModuleType) -> None:
    def get_pandas_df(self: Any, sql: str, parameters: object = None, **kwargs: Any) -> Any:
        return self.get_df(sql, parameters, df_type="pandas", **kwargs)

    def get_pandas_df_by_chunks(self: Any, sql: str, parameters: object = None, **kwargs: Any) -> Any:
        return self.get_df_by_chunks(sql, parameters, df_type="pandas", **kwargs)

    for method in (get_pandas_df, get_pandas_df_by_chunks):
        if not hasattr(module.DbApiHook, method.__name__):
            setattr(module.DbApiHook, method.__name__, method)


def _task_expects_psycopg2() -> bool:
    """This is checked at each use, since a fork server imports the provider once for DAGs of all dialects."""
    return bool((defaults := active_dialect_defaults()) and defaults.connects_with_psycopg2)


class _UsePsycopg3:
    def __bool__(self) -> bool:
        return not _task_expects_psycopg2()


def _choose_postgres_driver_by_dialect(module: ModuleType) -> None:
    """Make the Postgres hook use psycopg2 for Airflow 2 DAGs.

    The provider chooses its driver by SQLAlchemy's version, and so never uses psycopg 3 under Airflow 2.
    """
    if not (getattr(module, "USE_PSYCOPG3", False) and find_spec("psycopg2")):
        return
    vars(module)["USE_PSYCOPG3"] = _UsePsycopg3()
    # The hook then writes plain postgresql:// URLs, which since SQLAlchemy 2.1 also mean psycopg 3.
    registry = import_module("sqlalchemy.dialects").registry
    usual, older = registry.load("postgresql"), registry.load("postgresql.psycopg2")
    registry.impls["postgresql"] = lambda: older if _task_expects_psycopg2() else usual


PATCHES: Mapping[str, Callable[[ModuleType], None]] = {
    **dict.fromkeys(removed.NAMES, _restore_names),
    "airflow.providers.common.sql.hooks.sql": _restore_pandas_methods,
    "airflow.providers.postgres.hooks.postgres": _choose_postgres_driver_by_dialect,
}
