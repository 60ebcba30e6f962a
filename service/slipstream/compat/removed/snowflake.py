# mypy: disable-error-code="import-not-found, import-untyped, misc"
"""S3ToSnowflakeOperator, which the provider has replaced with an operator for any external stage."""

from typing import Any

from airflow.providers.snowflake.transfers.copy_into_snowflake import CopyFromExternalStageToSnowflakeOperator


class S3ToSnowflakeOperator(CopyFromExternalStageToSnowflakeOperator):
    def __init__(self, *, s3_keys: list[str] | None = None, **kwargs: Any) -> None:
        super().__init__(files=s3_keys, **kwargs)
