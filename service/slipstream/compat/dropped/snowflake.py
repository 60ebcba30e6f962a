# mypy: disable-error-code="import-not-found, import-untyped, misc"
"""The load from S3, which the provider has since widened to any external stage."""

from typing import Any

from airflow.providers.snowflake.transfers.copy_into_snowflake import CopyFromExternalStageToSnowflakeOperator


class S3ToSnowflakeOperator(CopyFromExternalStageToSnowflakeOperator):
    def __init__(self, *, s3_keys: list[str] | None = None, **kwargs: Any) -> None:
        super().__init__(files=s3_keys, **kwargs)
