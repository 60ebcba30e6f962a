"""Variables, connections, hooks, masking and configuration."""

EXPORTS = {
    "connections": "Connection",
    "hooks": "BaseHook",
    "runtime.masking": "mask_secret",
    "variables": "Variable",
}
NOT_NATIVE = {"configuration": "conf"}
RENAMED = {
    "redact": ("slipstream.sdk.runtime.masking", "mask"),
    "should_hide_value_for_key": ("slipstream.common.masking", "is_sensitive"),
}

_MASKING = "mask_secret redact should_hide_value_for_key"
OFFERS = {
    "hooks.base": "BaseHook",
    "hooks.base_hook": "BaseHook",
    "models": "Connection Variable",
    "models.connection": "Connection",
    "models.variable": "Variable",
    "sdk": "BaseHook Connection Variable conf",
    "sdk._shared.secrets_masker": _MASKING,
    "sdk.bases.hook": "BaseHook",
    "sdk.definitions.connection": "Connection",
    "sdk.definitions.variable": "Variable",
    "sdk.execution_time.secrets_masker": _MASKING,
    "sdk.log": "mask_secret",
    "utils.log.secrets_masker": _MASKING,
}
MIRRORS = {
    "airflow.configuration": "slipstream.sdk.configuration",
    "airflow.sdk.configuration": "slipstream.sdk.configuration",
    "airflow.settings": "slipstream.sdk.settings",
}
