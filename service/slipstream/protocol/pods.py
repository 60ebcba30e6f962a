"""Validates and merges Pod templates and tasks' overrides, as dicts spelled as in Kubernetes' YAML."""

from typing import Any

from msgspec import Struct

Pod = dict[str, Any]
Container = dict[str, Any]

MAIN = "base"  # Airflow's name for the container that runs the task

# An override adds to these lists. An item takes the place of one that has the same value of this field.
_IDENTITIES = {
    "initContainers": "name",
    "volumes": "name",
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "env": None,  # the last of a name counts, and may refer to an earlier one
    "envFrom": None,
}


class PodConfig(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What `TaskSpec.executor_config` holds."""

    template_file: str | None = None  # in place of the server's
    overrides: tuple[Pod, ...] = ()  # merged into the template in turn
    problem: str | None = None  # why no Pod can be made as the task asks


def tidy(given: object) -> Pod:
    """Returns the fields that a new Pod can take over.

    Raises ValueError for a shape that cannot be merged.
    """
    pod = _fields(given, "the Pod")
    if unknown := pod.keys() - {"apiVersion", "kind", "metadata", "spec", "status"}:
        raise ValueError(f"a Pod has metadata and spec, but no {min(unknown)!r}")
    metadata, spec = _fields(pod.get("metadata", {}), "metadata"), _part(pod.get("spec", {}), "spec")
    kept: dict[str, Any] = {
        name: _texts(metadata[name], name) for name in ("labels", "annotations") if name in metadata
    }
    if "namespace" in metadata:
        kept["namespace"] = str(metadata["namespace"])
    if "nodeSelector" in spec:
        spec["nodeSelector"] = _texts(spec["nodeSelector"], "nodeSelector")
    return {"metadata": kept, "spec": spec}


def main_of(pod: Pod) -> Container:
    containers: list[Container] = pod["spec"].get("containers") or [{}]
    return next((one for one in containers if one.get("name") == MAIN), containers[0])


def merged(base: Pod, override: Pod) -> Pod:
    """Merges two Pods that `tidy` has returned.

    As in Airflow, a field that is not named here or in `_IDENTITIES` is replaced.
    """
    metadata = base["metadata"] | override["metadata"]
    for name in ("labels", "annotations"):
        if name in metadata:
            metadata[name] = base["metadata"].get(name, {}) | metadata[name]
    spec = _overlaid(base["spec"], override["spec"])
    if "containers" in base["spec"] and "containers" in override["spec"]:
        spec["containers"] = _merged_containers(base, override)
    return {"metadata": metadata, "spec": spec}


def _merged_containers(base: Pod, override: Pod) -> list[Container]:
    """Containers are matched by name, except that the two main containers may have different names."""
    containers: list[Container] = list(base["spec"]["containers"])
    places = {one.get("name"): place for place, one in enumerate(containers)}
    main_name, stand_in = main_of(base).get("name"), main_of(override)
    main_is_named = any(one.get("name") == main_name for one in override["spec"]["containers"])
    for one in override["spec"]["containers"]:
        place = places.get(one.get("name"))
        if place is None and one is stand_in and (one.get("name") == MAIN or not main_is_named):
            place = places[main_name]
        if place is None:
            containers.append(one)
        else:
            name = {"name": containers[place]["name"]} if "name" in containers[place] else {}
            containers[place] = _overlaid(containers[place], one) | name
    return containers


def _overlaid(base: dict[str, Any], override: dict[str, Any]) -> dict[str, Any]:
    result = base | override
    for name, field in _IDENTITIES.items():
        if name in base and name in override:
            items = base[name] + override[name]
            result[name] = list({repr(one.get(field)): one for one in items}.values()) if field else items
    return result


def _part(given: object, where: str) -> dict[str, Any]:
    """Validates and normalizes a Pod's spec or a container."""
    part = _fields(given, where)
    for name in part.keys() & {"containers", "command", *_IDENTITIES}:
        if not isinstance(part[name], list):
            raise ValueError(f"{where}.{name} must be a list")
        if name != "command":
            read = _part if name in ("containers", "initContainers") else _fields
            part[name] = [read(one, f"{where}.{name}[{index}]") for index, one in enumerate(part[name])]
    if "name" in part:
        part["name"] = str(part["name"])
    for variable in part.get("env", ()):
        if "value" in variable:
            variable["value"] = str(variable["value"])
    return part


def _fields(given: object, where: str) -> dict[str, Any]:
    """An empty field is an absent one, except where Kubernetes tells the two apart."""
    if not isinstance(given, dict):
        raise ValueError(f"{where} must be a mapping")
    return {
        name: value
        for name, value in given.items()
        if value is not None and value != [] and (value != {} or name in ("emptyDir", "downwardAPI"))
    }


def _texts(given: object, where: str) -> dict[str, str]:
    """Airflow takes `8080` and `true` without quotes, where Kubernetes wants text."""
    return {name: str(value) for name, value in _fields(given, where).items()}
