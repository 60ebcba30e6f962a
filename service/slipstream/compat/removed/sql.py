# mypy: disable-error-code="import-not-found, import-untyped, misc"
"""The removed per-database operators. Each is SQLExecuteQueryOperator with its own name for `conn_id`."""

from collections.abc import Mapping, Sequence
from typing import Any

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator


class PostgresOperator(SQLExecuteQueryOperator):
    def __init__(
        self,
        *,
        postgres_conn_id: str = "postgres_default",
        runtime_parameters: Mapping[str, object] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=postgres_conn_id, **kwargs)
        if runtime_parameters:
            # libpq splits its options at each space that is not escaped.
            settings = (f"{name}={value}".replace(" ", r"\ ") for name, value in runtime_parameters.items())
            options = " ".join(f"-c {setting}" for setting in settings)
            self.hook_params: dict[str, Any] = {"options": options, **self.hook_params}


class SnowflakeOperator(SQLExecuteQueryOperator):
    """Unlike the other operators here, it returns rows as dicts."""

    def __init__(
        self,
        *,
        snowflake_conn_id: str = "snowflake_default",
        warehouse: str | None = None,
        database: str | None = None,
        role: str | None = None,
        schema: str | None = None,
        authenticator: str | None = None,
        session_parameters: Mapping[str, object] | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("output_processor", _rows_as_dicts)
        super().__init__(conn_id=snowflake_conn_id, **kwargs)
        self.database = None  # the base would give one from default_args to the hook as its schema
        session = {
            "warehouse": warehouse,
            "database": database,
            "role": role,
            "schema": schema,
            "authenticator": authenticator,
            "session_parameters": session_parameters,
        }
        given = {name: value for name, value in session.items() if value}
        self.hook_params: dict[str, Any] = given | self.hook_params


def _rows_as_dicts(results: list[Any], descriptions: list[Sequence[Sequence[Any]]]) -> list[Any]:
    return [
        [{column[0]: value for column, value in zip(columns, row, strict=True)} for row in rows or ()]
        for rows, columns in zip(results, descriptions, strict=True)
    ]


class MySqlOperator(SQLExecuteQueryOperator):
    def __init__(self, *, mysql_conn_id: str = "mysql_default", **kwargs: Any) -> None:
        super().__init__(conn_id=mysql_conn_id, **kwargs)


class SqliteOperator(SQLExecuteQueryOperator):
    def __init__(self, *, sqlite_conn_id: str = "sqlite_default", **kwargs: Any) -> None:
        super().__init__(conn_id=sqlite_conn_id, **kwargs)


class MsSqlOperator(SQLExecuteQueryOperator):
    def __init__(self, *, mssql_conn_id: str = "mssql_default", **kwargs: Any) -> None:
        super().__init__(conn_id=mssql_conn_id, **kwargs)


class OracleOperator(SQLExecuteQueryOperator):
    def __init__(self, *, oracle_conn_id: str = "oracle_default", **kwargs: Any) -> None:
        super().__init__(conn_id=oracle_conn_id, **kwargs)


class JdbcOperator(SQLExecuteQueryOperator):
    def __init__(self, *, jdbc_conn_id: str = "jdbc_default", **kwargs: Any) -> None:
        super().__init__(conn_id=jdbc_conn_id, **kwargs)


class TrinoOperator(SQLExecuteQueryOperator):
    def __init__(self, *, trino_conn_id: str = "trino_default", **kwargs: Any) -> None:
        super().__init__(conn_id=trino_conn_id, **kwargs)


class RedshiftSQLOperator(SQLExecuteQueryOperator):
    def __init__(self, *, redshift_conn_id: str = "redshift_default", **kwargs: Any) -> None:
        super().__init__(conn_id=redshift_conn_id, **kwargs)
