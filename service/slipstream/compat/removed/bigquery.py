# mypy: disable-error-code="import-not-found, import-untyped, misc"
"""Removed BigQuery operators that took a job or a table as keywords, where their successors take a resource.

The resource is built as the task runs, when the keywords have been rendered.
"""

from collections.abc import Iterable
from typing import Any

from airflow.providers.google.cloud.hooks.bigquery import BigQueryHook
from airflow.providers.google.cloud.operators.bigquery import (
    BigQueryCreateTableOperator,
    BigQueryInsertJobOperator,
)

Resource = dict[str, Any]


def _given(**fields: Any) -> Resource:
    return {name: value for name, value in fields.items() if value is not None}


def _fields(fields: Iterable[Any] | None) -> Resource | None:
    return {"fields": list(fields)} if fields else None


def _reference(task: Any, table: str) -> Resource:
    """`[project.]dataset.table`, by default in the connection's project."""
    hook = BigQueryHook(gcp_conn_id=task.gcp_conn_id, impersonation_chain=task.impersonation_chain)
    parts = hook.split_tablename(table, default_project_id=task.project_id or hook.project_id)
    return dict(zip(("projectId", "datasetId", "tableId"), parts, strict=True))


class BigQueryExecuteQueryOperator(BigQueryInsertJobOperator):
    template_fields = ("sql", "destination_dataset_table", "labels", "query_params", "impersonation_chain")
    template_ext = (".sql",)

    def __init__(
        self,
        *,
        sql: str | Iterable[str],
        destination_dataset_table: str | None = None,
        write_disposition: str = "WRITE_EMPTY",
        create_disposition: str = "CREATE_IF_NEEDED",
        allow_large_results: bool = False,
        flatten_results: bool | None = None,
        udf_config: list[Resource] | None = None,
        use_legacy_sql: bool = True,
        maximum_billing_tier: int | None = None,
        maximum_bytes_billed: float | None = None,
        schema_update_options: Iterable[str] | None = None,
        query_params: list[Resource] | None = None,
        labels: Resource | None = None,
        priority: str = "INTERACTIVE",
        time_partitioning: Resource | None = None,
        api_resource_configs: Resource | None = None,
        cluster_fields: list[str] | None = None,
        encryption_configuration: Resource | None = None,
        gcp_conn_id: str = "google_cloud_default",
        bigquery_conn_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs["deferrable"] = False  # a deferred task would wake after its first statement, and end
        super().__init__(configuration={}, gcp_conn_id=bigquery_conn_id or gcp_conn_id, **kwargs)
        self.sql = sql
        self.destination_dataset_table = destination_dataset_table
        self.labels = labels
        self.query_params = query_params
        self.api_resource_configs = api_resource_configs or {}
        self._query = _given(
            useLegacySql=use_legacy_sql,
            priority=priority,
            userDefinedFunctionResources=udf_config,
            maximumBillingTier=maximum_billing_tier,
            maximumBytesBilled=maximum_bytes_billed,
            schemaUpdateOptions=list(schema_update_options) if schema_update_options else None,
            timePartitioning=time_partitioning or None,
            clustering=_fields(cluster_fields),
            destinationEncryptionConfiguration=encryption_configuration,
        )
        self._writing = _given(
            writeDisposition=write_disposition,
            createDisposition=create_disposition,
            allowLargeResults=allow_large_results,
            flattenResults=flatten_results,
        )

    def execute(self, context: Any) -> str | list[str]:
        if isinstance(self.sql, str):
            return self._run(self.sql, context)
        return [self._run(statement, context) for statement in self.sql]

    def _run(self, statement: str, context: Any) -> str:
        query = self._query | _given(query=statement, queryParameters=self.query_params)
        if self.destination_dataset_table:
            query |= self._writing | {"destinationTable": _reference(self, self.destination_dataset_table)}
        query |= self.api_resource_configs.get("query", {})
        self.configuration = self.api_resource_configs | _given(query=query, labels=self.labels)
        self.job_id = None  # or this job would be named after the one before it
        return str(super().execute(context))


class BigQueryCreateEmptyTableOperator(BigQueryCreateTableOperator):
    def __init__(
        self,
        *,
        table_resource: Resource | None = None,
        schema_fields: list[Resource] | None = None,
        time_partitioning: Resource | None = None,
        cluster_fields: list[str] | None = None,
        labels: Resource | None = None,
        view: Resource | None = None,
        materialized_view: Resource | None = None,
        encryption_configuration: Resource | None = None,
        exists_ok: bool | None = None,
        gcp_conn_id: str = "google_cloud_default",
        bigquery_conn_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        if exists_ok is not None:
            kwargs["if_exists"] = "ignore" if exists_ok else "log"
        resource = table_resource or _given(
            schema=_fields(schema_fields),
            timePartitioning=time_partitioning or None,
            clustering=_fields(cluster_fields),
            labels=labels,
            view=view,
            materializedView=materialized_view,
            encryptionConfiguration=encryption_configuration,
        )
        super().__init__(table_resource=resource, gcp_conn_id=bigquery_conn_id or gcp_conn_id, **kwargs)
        if schema_fields:
            self.gcs_schema_object: str | None = None


class BigQueryCreateExternalTableOperator(BigQueryCreateEmptyTableOperator):
    template_fields = (
        *BigQueryCreateTableOperator.template_fields,
        *("bucket", "source_objects", "schema_object", "gcs_schema_bucket"),
        "destination_project_dataset_table",
    )

    def __init__(
        self,
        *,
        table_resource: Resource | None = None,
        bucket: str | None = None,
        source_objects: list[str] | None = None,
        destination_project_dataset_table: str | None = None,
        schema_object: str | None = None,
        gcs_schema_bucket: str | None = None,
        source_format: str = "CSV",
        autodetect: bool = False,
        compression: str = "NONE",
        max_bad_records: int = 0,
        skip_leading_rows: int = 0,
        field_delimiter: str = ",",
        quote_character: str | None = None,
        allow_quoted_newlines: bool = False,
        allow_jagged_rows: bool = False,
        **kwargs: Any,
    ) -> None:
        if not (table_resource or (bucket and source_objects and destination_project_dataset_table)):
            raise ValueError(
                "give table_resource, or else bucket, source_objects and destination_project_dataset_table"
            )
        kwargs.setdefault("exists_ok", True)
        super().__init__(dataset_id="", table_id="", table_resource=table_resource, **kwargs)
        self.bucket = bucket
        self.source_objects = source_objects or []
        self.destination_project_dataset_table = destination_project_dataset_table or ""
        self.schema_object = schema_object
        self.gcs_schema_bucket = gcs_schema_bucket or bucket
        csv = _given(
            skipLeadingRows=skip_leading_rows,
            fieldDelimiter=field_delimiter,
            quote=quote_character,
            allowQuotedNewlines=allow_quoted_newlines,
            allowJaggedRows=allow_jagged_rows,
        )
        self._from_keywords = not table_resource
        self._source = _given(
            sourceFormat=source_format,
            autodetect=autodetect,
            compression=compression,
            maxBadRecords=max_bad_records,
            csvOptions=csv if source_format == "CSV" else None,
        )

    def execute(self, context: Any) -> None:
        if self._from_keywords:
            uris = [f"gs://{self.bucket}/{name}" for name in self.source_objects]
            self.table_resource["externalDataConfiguration"] = self._source | {"sourceUris": uris}
            self.table_resource["tableReference"] = _reference(self, self.destination_project_dataset_table)
            if self.schema_object and "schema" not in self.table_resource:
                self.gcs_schema_object = f"gs://{self.gcs_schema_bucket}/{self.schema_object}"
        reference = self.table_resource["tableReference"]
        self.project_id: str = reference.get("projectId", self.project_id)
        self.dataset_id, self.table_id = reference["datasetId"], reference["tableId"]
        super().execute(context)
