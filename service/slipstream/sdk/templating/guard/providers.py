"""Lists the template fields that providers' operators put into a command or SQL without declaring so."""

import os

_SHELLS = frozenset({"ash", "bash", "dash", "ksh", "sh", "zsh"})
_SQL_FIELDS = {
    "AnalyticsOperator": "queries",
    "BaseSQLOperator": "date_filter_column partition_clause sql1 sql2 table",
    "GenericTransfer": "destination_table",
    "PrestoToMySqlOperator": "mysql_table",
    "RedshiftToS3Operator": "schema select_query table unload_options",
    "S3ToMySqlOperator": "mysql_table",
    "S3ToRedshiftOperator": "column_list copy_options schema table",
    "S3ToSqlOperator": "column_list schema table",
    "TrinoToMySqlOperator": "mysql_table",
}


def code_fields_of(operator: object) -> dict[str, str]:
    """Field -> its language."""
    kinds = [kind.__name__ for kind in type(operator).__mro__ if kind.__module__.startswith("airflow.")]
    fields = {field: "sql" for kind in kinds for field in _SQL_FIELDS.get(kind, "").split()}
    if "KubernetesPodOperator" in kinds:
        fields |= dict.fromkeys(("cmds", "arguments"), "shell" if _starts_shell(operator) else "arguments")
    if "SparkSubmitOperator" in kinds:
        fields["application_args"] = "arguments"
    return fields


def _starts_shell(pod: object) -> bool:
    """Whether the pod runs a shell. If it does not, its arguments reach its program unchanged."""
    lists = (getattr(pod, field, None) for field in ("cmds", "arguments"))
    words = [word for each in lists if isinstance(each, list | tuple) for word in each]
    return any(isinstance(word, str) and os.path.basename(word) in _SHELLS for word in words)
