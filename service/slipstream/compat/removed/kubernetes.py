# mypy: disable-error-code="import-not-found, import-untyped, misc"
"""KubernetesPodOperator, with two arguments that it had at its old import paths."""

from collections.abc import Mapping
from typing import Any

from airflow.providers.cncf.kubernetes.operators import pod
from kubernetes.client import V1ResourceRequirements


class KubernetesPodOperator(pod.KubernetesPodOperator):
    def __init__(
        self, *, is_delete_operator_pod: bool | None = None, resources: Any = None, **kwargs: Any
    ) -> None:
        if is_delete_operator_pod is not None:
            kwargs["on_finish_action"] = "delete_pod" if is_delete_operator_pod else "keep_pod"
        if resources:
            given = _requirements(resources) if isinstance(resources, Mapping) else resources
            kwargs.setdefault("container_resources", given)
        super().__init__(**kwargs)


def _requirements(resources: Mapping[str, object]) -> Any:
    """From keys such as `request_cpu` and `limit_ephemeral_storage`."""
    amounts: dict[str, dict[str, object]] = {"request": {}, "limit": {}}
    for key, amount in resources.items():
        kind, _, resource = key.partition("_")
        if kind not in amounts or not resource:
            raise ValueError(f"resources takes keys such as request_cpu and limit_memory, not {key!r}")
        amounts[kind]["nvidia.com/gpu" if resource == "gpu" else resource.replace("_", "-")] = amount
    return V1ResourceRequirements(requests=amounts["request"], limits=amounts["limit"])
