"""Builds the manifest of an attempt's Pod: its name, its labels and its command."""

import hashlib
import re
from copy import deepcopy
from pathlib import PurePosixPath

from slipstream.executors.remote_executor import LaunchRequest
from slipstream.protocol import pods
from slipstream.protocol.pods import Pod

INSTALLATION = "slipstream/installation"
ATTEMPT = "slipstream/attempt"
# This annotation names the worker's container, since an admission webhook may insert others at any position.
CONTAINER = "slipstream/container"
NUMBER = "slipstream/pod-number"  # how many Pods the attempt had before
HAS_DUPLICATE = "slipstream/rivalled"  # "true" if one of those earlier Pods may still be running

_LONGEST = 63  # of a label's value, and of a host name
_LABEL = re.compile(r"([A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?)?")


def installation_of(server_url: str) -> str:
    return _digest(server_url.rstrip("/"), 16)


def label_value(text: str) -> str:
    """Return the text if it is a valid label value, or else its valid characters plus a hash that keeps it
    unique.
    """
    if len(text) <= _LONGEST and _LABEL.fullmatch(text):
        return text
    return _joined(re.sub(r"[^A-Za-z0-9_.]+", "-", text), _digest(text, 10))


def pod_name(launch_request: LaunchRequest, number: int) -> str:
    """The name is deterministic, so that the API server refuses to create the same Pod twice."""
    words = re.sub(r"[^a-z0-9]+", "-", f"{launch_request.dag_id}-{launch_request.task_id}".lower())
    return _joined(words, _digest(launch_request.attempt, 12) + (f"-{number}" if number else ""))


def pod_for(
    launch_request: LaunchRequest, wanted: Pod, server_url: str, *, number: int, has_duplicate: bool
) -> Pod:
    """Build the Pod for an attempt. `wanted` is the template with the task's overrides applied."""
    pod = deepcopy(wanted)
    main = pods.main_of(pod)
    main.setdefault("name", pods.MAIN)
    main.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    main.pop("restartPolicy", None)
    main.pop("args", None)
    wrapper = main.get("command", [])
    if not wrapper or PurePosixPath(str(wrapper[-1])).name != "slipstream":
        wrapper = [*wrapper, "slipstream"]
    main["command"] = [*wrapper, "worker", "--attempt", launch_request.attempt]
    ours = {"SLIPSTREAM_SERVER_URL": server_url, "SLIPSTREAM_WORKER_TOKEN": launch_request.token}
    main["env"] = [
        *(one for one in main.get("env", ()) if str(one.get("name")) not in ours),
        *({"name": name, "value": value.replace("$", "$$")} for name, value in ours.items()),
    ]
    ids = {
        ATTEMPT: launch_request.attempt,
        "slipstream/dag-id": launch_request.dag_id,
        "slipstream/run-id": launch_request.run_id,
        "slipstream/task-id": launch_request.task_id,
        "slipstream/try-number": str(launch_request.try_number),
    }
    if launch_request.map_index >= 0:
        ids["slipstream/map-index"] = str(launch_request.map_index)
    labels = {name: label_value(value) for name, value in ids.items()}
    annotations = {
        CONTAINER: main["name"],
        NUMBER: str(number),
        HAS_DUPLICATE: "true" if has_duplicate else "false",
    }
    metadata = {
        "name": pod_name(launch_request, number),
        "labels": pod["metadata"].get("labels", {}) | labels | {INSTALLATION: installation_of(server_url)},
        "annotations": pod["metadata"].get("annotations", {}) | ids | annotations,
    }
    spec = pod["spec"] | {"restartPolicy": "Never"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _joined(words: str, suffix: str) -> str:
    start = words.lstrip("-_.")[: _LONGEST - len(suffix) - 1].rstrip("-_.")
    return f"{start}-{suffix}" if start else suffix


def _digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:length]
