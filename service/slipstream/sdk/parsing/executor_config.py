"""Converts a task's `executor_config` into a PodConfig. No content of it keeps the DAG from loading."""

import os
from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any, NamedTuple

import msgspec

from slipstream.common import limits
from slipstream.common.words import storable
from slipstream.protocol import pods
from slipstream.protocol.pods import Pod, PodConfig
from slipstream.sdk.authoring import checks
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.runtime.masking import mask

_OLD = "KubernetesExecutor"
_SHORT = ("image", "resources")
_KEYS = ("pod_override", "pod_template_file", _OLD, *_SHORT)
_MOST_VALUES = 100_000  # far more than fit in the Pods that an API server stores

# The keys of the legacy "KubernetesExecutor" dict, by the part of the Pod that they set, with their names
# there.
_OF_METADATA = {"labels": "labels", "annotations": "annotations", "namespace": "namespace"}
_OF_SPEC = {
    "affinity": "affinity",
    "dnspolicy": "dnsPolicy",
    "hostnetwork": "hostNetwork",
    "image_pull_secrets": "imagePullSecrets",
    "init_containers": "initContainers",
    "node_selectors": "nodeSelector",
    "priority_class_name": "priorityClassName",
    "schedulername": "schedulerName",
    "security_context": "securityContext",
    "service_account_name": "serviceAccountName",
    "tolerations": "tolerations",
    "volumes": "volumes",
}
_OF_CONTAINER = {
    "configmaps": "envFrom",
    "envs": "env",
    "image": "image",
    "image_pull_policy": "imagePullPolicy",
    "ports": "ports",
    "resources": "resources",
    "volume_mounts": "volumeMounts",
}
_OF_RESOURCES = {
    "requests": {"request_cpu": "cpu", "request_memory": "memory", "ephemeral-storage": "ephemeral-storage"},
    "limits": {
        "limit_cpu": "cpu",
        "limit_memory": "memory",
        "limit_gpu": "nvidia.com/gpu",
        "ephemeral-storage": "ephemeral-storage",
    },
}
_OLD_KEYS = frozenset().union(_OF_METADATA, _OF_SPEC, _OF_CONTAINER, *_OF_RESOURCES.values())


class ParsedConfig(NamedTuple):
    text: str = "{}"  # `PodConfig` as JSON
    warnings: tuple[str, ...] = ()


def read(task: BaseOperator) -> ParsedConfig:
    config = task.executor_config
    if config is None or (type(config) is dict and not config):
        return ParsedConfig()
    try:
        if not isinstance(config, Mapping):
            raise ValueError(f"it must be a dict, not a {type(config).__name__}")
        given = _plain({key: config[key] for key in _KEYS if key in config}, iter(range(_MOST_VALUES)))
        pod_config, warnings = _pod_config(given, task.dag.folder), tuple(_ignored(config, given))
    except Exception as error:  # it may be any object of the user's
        cause = error if isinstance(error, ValueError) else f"reading it raised {type(error).__name__}"
        pod_config = PodConfig(problem=storable(mask(f"executor_config cannot be used: {cause}")))
        warnings = (f"{pod_config.problem}. On Kubernetes that fails the task",)
    return ParsedConfig(msgspec.json.encode(pod_config, order="sorted").decode(), warnings)


def _pod_config(given: dict[str, Any], folder: str) -> PodConfig:
    layers = []
    if "pod_override" in given:
        layers.append(pods.tidy(given["pod_override"]))
    if _OLD in given:
        layers.append(_from_keys(given[_OLD]))
    if short := {key: given[key] for key in _SHORT if key in given}:
        layers.append(_from_keys(short))
    for layer in layers:
        _refuse_secrets(layer["spec"])
    file = given.get("pod_template_file")
    if file and not isinstance(file, str):
        raise ValueError("pod_template_file must be a path")
    return PodConfig(template_file=os.path.join(folder, file) if file else None, overrides=tuple(layers))


def _from_keys(keys: object) -> Pod:
    if not isinstance(keys, dict):
        raise ValueError(f"{_OLD} must be a dict")

    def picked(names: dict[str, str]) -> dict[str, Any]:
        return {theirs: keys[ours] for ours, theirs in names.items() if ours in keys}

    spec, container = picked(_OF_SPEC), picked(_OF_CONTAINER)
    if isinstance(secrets := spec.get("imagePullSecrets"), str):
        spec["imagePullSecrets"] = [{"name": name} for name in secrets.replace(",", " ").split()]
    if isinstance(variables := container.get("env"), dict):
        container["env"] = [{"name": name, "value": value} for name, value in variables.items()]
    if isinstance(maps := container.get("envFrom"), list):
        container["envFrom"] = [{"configMapRef": {"name": name}} for name in maps]
    amounts = {kind: picked(names) for kind, names in _OF_RESOURCES.items()}
    resources = container.setdefault("resources", {kind: each for kind, each in amounts.items() if each})
    if not isinstance(resources, dict) or resources.keys() - {"requests", "limits", "claims"}:
        raise ValueError("write resources like {'requests': {'cpu': 1}, 'limits': {'memory': '2Gi'}}")
    spec["containers"] = [{"name": pods.MAIN, **container}]
    return pods.tidy({"metadata": picked(_OF_METADATA), "spec": spec})


def _refuse_secrets(spec: dict[str, Any]) -> None:
    """Raise if an environment variable holds a secret, since whoever can read the Pod could read it."""
    for container in spec.get("containers", []) + spec.get("initContainers", []):
        for variable in container.get("env", ()):
            if mask(value := variable.get("value")) != value:
                raise ValueError(
                    f"the variable {variable.get('name')} holds a secret; "
                    "use secretKeyRef, or read it in the task"
                )


def _ignored(config: Mapping[Any, Any], given: dict[str, Any]) -> Iterator[str]:
    for keys, known in ((config, _KEYS), (given.get(_OLD, ()), _OLD_KEYS)):
        for key in sorted({key if isinstance(key, str) else type(key).__name__ for key in keys} - {*known}):
            yield f"executor_config has no use for {key!r}{checks.suggestion(key, known)}"


def _plain(value: Any, budget: Iterator[int], depth: int = 0) -> Any:
    """Convert a value to JSON types, and drop None from mappings.

    The models of the Kubernetes client give their JSON field names in `attribute_map`.
    """
    if next(budget, None) is None or depth > limits.NESTING:
        raise ValueError("it is too large, or holds itself")
    if names := getattr(type(value), "attribute_map", None):
        value = {theirs: getattr(value, ours) for ours, theirs in names.items()}
    match value:
        case None | bool():
            return value
        case str():
            return storable(str.__str__(value))  # of an enum, its value
        case int():
            return int(value)
        case float():
            return float(value)
        case os.PathLike():
            return storable(os.fsdecode(value))
        case date():
            return value.isoformat()
        case list() | tuple():
            return [_plain(item, budget, depth + 1) for item in value]
        case Mapping():
            return {
                str(_plain(key, budget, depth + 1)): _plain(item, budget, depth + 1)
                for key, item in value.items()
                if item is not None
            }
    raise ValueError(f"a Pod cannot hold a value of the type {type(value).__name__}")
