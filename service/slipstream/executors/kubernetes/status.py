"""Works out from a Pod's status what state its worker is in, and whether the worker has certainly ended."""

from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from slipstream.executors.kubernetes.manifest import CONTAINER

_STARTING = ("", "ContainerCreating", "PodInitializing")
_QUOTED_LENGTH = 600


class Detail(Struct, frozen=True, rename="camel"):
    """A condition of a Pod, or a state of a container."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    exit_code: int = 0


class ContainerState(Struct, frozen=True):
    waiting: Detail | None = None
    running: Detail | None = None
    terminated: Detail | None = None


class ContainerStatus(Struct, frozen=True):
    name: str
    image: str = ""
    state: ContainerState = ContainerState()


class Status(Struct, frozen=True, rename="camel"):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: tuple[Detail, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Metadata(Struct, frozen=True, rename="camel"):
    name: str = ""
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None
    annotations: dict[str, str] = {}


class Placement(Struct, frozen=True, rename="camel"):
    node_name: str = ""


class ObservedPod(Struct, frozen=True):
    """The fields that the executor uses of a Pod, as the API server reported them."""

    metadata: Metadata
    spec: Placement = Placement()
    status: Status = Status()


class Stage(Enum):
    STARTING = auto()
    STUCK = auto()  # The worker has not started, but still may.
    RUNNING = auto()
    LOST = auto()  # The worker will start no new work, but work that it has started may still be running.
    # In the following stages, none of the worker's processes is left.
    DONE = auto()
    FAILED = auto()  # The cause would make a replacement Pod fail too.
    DISRUPTED = auto()

    @property
    def is_over(self) -> bool:
        return self in (Stage.DONE, Stage.FAILED, Stage.DISRUPTED)


class PodState(NamedTuple):
    stage: Stage
    why: str | None = None


def classify(pod: ObservedPod, *, deleted: bool = False) -> PodState:
    """Classify a Pod.

    `deleted` means that this is the last state of a Pod that the API server no longer has.
    """
    status, its_pod = pod.status, f"its Pod {pod.metadata.name}"
    name = pod.metadata.annotations.get(CONTAINER)
    main = next((one.state for one in status.container_statuses if one.name == name), ContainerState())
    conditions = {(one.type, one.status): one for one in status.conditions}
    target = conditions.get(("DisruptionTarget", "True"))
    leaving = deleted or pod.metadata.deletion_timestamp is not None
    disruption = _disruption(status, target, leaving)

    if main.terminated and main.terminated.exit_code == 0 and not disruption:
        return PodState(Stage.DONE)
    # The control plane also marks the Pods of an unreachable node as failed. Only the kubelet knows whether
    # they have really ended.
    abandoned = status.reason == "NodeLost" or (target is not None and target.reason == "DeletionByPodGC")
    ended = status.phase in ("Succeeded", "Failed") and not abandoned and not main.running
    if main.terminated or ended or (deleted and not pod.spec.node_name):
        if status.reason == "DeadlineExceeded":
            return PodState(Stage.FAILED, f"{its_pod} {disruption}")
        if disruption:
            return PodState(Stage.DISRUPTED, f"{its_pod} {disruption}")
        return PodState(Stage.FAILED, f"{its_pod} {_failure(status, main)}")
    if abandoned or status.phase == "Unknown":
        return PodState(Stage.LOST, f"{its_pod} was lost with the node {pod.spec.node_name}")
    if leaving or status.phase == "Failed":
        return PodState(Stage.LOST, f"{its_pod} {disruption or 'failed'}")
    if main.running:
        # The node controller marks the Pods of an unreachable node in this way, minutes before they are
        # deleted.
        unready = conditions.get(("Ready", "False"))
        if unready and not unready.reason and ("ContainersReady", "True") in conditions:
            disruption = disruption or f"is on the node {pod.spec.node_name}, which is not ready"
        return PodState(Stage.RUNNING, disruption and f"{its_pod} {disruption}")
    if unplaced := conditions.get(("PodScheduled", "False")):
        return PodState(Stage.STUCK, f"{its_pod} cannot be scheduled{_quoted(unplaced)}")
    for one in (*status.init_container_statuses, *status.container_statuses):
        if (waiting := one.state.waiting) and waiting.reason not in _STARTING:
            # A sidecar that will never start does not keep the worker from starting.
            hopeless = waiting.reason == "InvalidImageName" and (
                one.name == name or one in status.init_container_statuses
            )
            what = f"pull the image {one.image}" if "Image" in waiting.reason else f"start {one.name}"
            stage = Stage.FAILED if hopeless else Stage.STUCK
            return PodState(stage, f"{its_pod} cannot {what}{_quoted(waiting)}")
    return PodState(Stage.STARTING)


def _disruption(status: Status, target: Detail | None, leaving: bool) -> str | None:
    if status.reason:
        target = Detail(reason=status.reason, message=status.message)
    if target:
        return f"was {'evicted' if 'Evict' in target.reason else 'stopped'}{_quoted(target)}"
    return "was deleted" if leaving else None


def _failure(status: Status, main: ContainerState) -> str:
    who, end = "", main.terminated
    for one in status.init_container_statuses:
        if not end and one.state.terminated and one.state.terminated.exit_code:
            who, end = f" in the init container {one.name}", one.state.terminated
    if not end:
        return "ended before its worker started"
    if end.reason == "OOMKilled":
        return f"ran out of memory{who} (OOMKilled)"
    return f"ended with exit code {end.exit_code}{who}{_quoted(end, tail=True)}"


def _quoted(detail: Detail, *, tail: bool = False) -> str:
    """Format a reason and its message.

    With `tail`, the message is a log, so its end is kept instead of its start.
    """
    message = " ".join(detail.message.split())
    message = message[-_QUOTED_LENGTH:] if tail else message[:_QUOTED_LENGTH]
    return (f" ({detail.reason})" if detail.reason else "") + (f": {message}" if message else "")
