"""What Apache's provider packages import, beyond what DAG files do."""

_LINEAGE = "HookLineage NoOpCollector get_hook_lineage_collector"
_LOADING = "import_string iter_namespace qualname"

_VARIABLES = "AIRFLOW_VAR_NAME_FORMAT_MAPPING DEFAULT_FORMAT_PREFIX context_to_airflow_vars"
_PARSING = "get_parsing_context=AirflowParsingContext"
_SERVER_SIDE = "AssetAliasDetails AssetDetails"

NOT_NATIVE = {
    "basics": "AirflowParsingContext SET_DURING_EXECUTION",
    "runtime.instances": "TaskInstanceKey",
    "runtime.signatures": "is_async_callable",
    "providers.containers": "_SERIALIZERS write_python_script",
    "providers.tasks": f"BaseAsyncOperator KeywordParameters context_merge {_VARIABLES}",
    "unsupported": f"{_SERVER_SIDE} expand_alias_to_assets",
    "providers.kerberos": "get_kerberos_principal renew_from_kt",
    "providers.manager": "ProvidersManager",
    "providers.telemetry": f"Stats {_LINEAGE}",
    "providers.utilities": "add_deprecated_classes iter_namespace md5 patch_environ pod_mutation_hook"
    " qualname timeout",
}
RENAMED = {
    "getuser": ("getpass", "getuser"),
    "safe_dump": ("yaml", "safe_dump"),
}
OFFERS = {
    "api_fastapi.auth.managers.models.resource_details": _SERVER_SIDE,
    "lineage.hook": _LINEAGE,
    "models.asset": "expand_alias_to_assets",
    "models.taskinstance": "TaskInstanceKey",
    "models.taskinstancekey": "TaskInstanceKey",
    "providers.standard.operators.python": "_SERIALIZERS",
    "providers.standard.utils.python_virtualenv": "write_python_script",
    "providers_manager": "ProvidersManager",
    "sdk": f"BaseAsyncOperator {_PARSING}",
    "sdk.bases.decorator": "KeywordParameters is_async_callable",
    "sdk.bases.operator": "BaseAsyncOperator",
    "sdk.definitions._internal.types": "SET_DURING_EXECUTION",
    "sdk.definitions.context": f"context_merge {_PARSING}",
    "sdk.execution_time.context": _VARIABLES,
    "sdk.execution_time.timeout": "timeout",
    "sdk.lineage": _LINEAGE,
    "sdk.module_loading": _LOADING,
    "sdk.observability.stats": "Stats",
    "sdk.providers_manager_runtime": "ProvidersManagerTaskRuntime=ProvidersManager",
    "sdk.types": "TaskInstanceKey",
    "security.kerberos": "get_kerberos_principal renew_from_kt",
    "settings": "pod_mutation_hook",
    "stats": "Stats",
    "utils.context": "context_merge",
    "utils.dag_parsing_context": _PARSING,
    "utils.deprecation_tools": "add_deprecated_classes",
    "utils.hashlib_wrapper": "md5",
    "utils.module_loading": _LOADING,
    "utils.operator_helpers": f"KeywordParameters {_VARIABLES}",
    "utils.platform": "getuser",
    "utils.process_utils": "patch_environ",
    "utils.timeout": "timeout",
    "utils.yaml": "dump=safe_dump",
}
MIRRORS = {"airflow.utils.yaml": "yaml"}
