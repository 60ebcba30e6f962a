"""What Apache's provider packages import, beyond what DAG files do."""

_LINEAGE = "HookLineage NoOpCollector get_hook_lineage_collector"
_LOADING = "import_string iter_namespace qualname"

NOT_NATIVE = {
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
    "lineage.hook": _LINEAGE,
    "providers_manager": "ProvidersManager",
    "sdk.execution_time.timeout": "timeout",
    "sdk.lineage": _LINEAGE,
    "sdk.module_loading": _LOADING,
    "sdk.observability.stats": "Stats",
    "sdk.providers_manager_runtime": "ProvidersManagerTaskRuntime=ProvidersManager",
    "security.kerberos": "get_kerberos_principal renew_from_kt",
    "settings": "pod_mutation_hook",
    "stats": "Stats",
    "utils.deprecation_tools": "add_deprecated_classes",
    "utils.hashlib_wrapper": "md5",
    "utils.module_loading": _LOADING,
    "utils.platform": "getuser",
    "utils.process_utils": "patch_environ",
    "utils.timeout": "timeout",
    "utils.yaml": "dump=safe_dump",
}
MIRRORS = {"airflow.utils.yaml": "yaml"}
