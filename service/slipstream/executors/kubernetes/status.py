"""What a Pod's status says of the worker in it, and whether it is proof."""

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


class Sighting(Struct, frozen=True):
    """The fields that matter of a Pod, as the API server gave it."""

    metadata: Metadata
    spec: Placement = Placement()
    status: Status = Status()


class Stage(Enum):
    STARTING = auto()
    STUCK = auto()  # it has not started, and may yet
    RUNNING = auto()
    LOST = auto()  # it will not begin work, but what it has begun may go on
    # In these, none of the worker's processes is left.
    DONE = auto()
    FAILED = auto()  # by a fault that another Pod would share
    DISRUPTED = auto()

    @property
    def is_over(self) -> bool:
        return self in (Stage.DONE, Stage.FAILED, Stage.DISRUPTED)


class Verdict(NamedTuple):
    stage: Stage
    why: str | None = None


def judge(pod: Sighting, *, deleted: bool = False) -> Verdict:
    """`deleted`: this is the last state of a Pod that the API server no longer has."""
    status, its_pod = pod.status, f"its Pod {pod.metadata.name}"
    name = pod.metadata.annotations.get(CONTAINER)
    main = next((one.state for one in status.container_statuses if one.name == name), ContainerState())
    conditions = {(one.type, one.status): one for one in status.conditions}
    target = conditions.get(("DisruptionTarget", "True"))
    leaving = deleted or pod.metadata.deletion_timestamp is not None
    disruption = _disruption(status, target, leaving)

    if main.terminated and main.terminated.exit_code == 0 and not disruption:
        return Verdict(Stage.DONE)
    # The control plane also fails the Pods of a node that it cannot reach. Only the kubelet knows.
    abandoned = status.reason == "NodeLost" or (target is not None and target.reason == "DeletionByPodGC")
    ended = status.phase in ("Succeeded", "Failed") and not abandoned and not main.running
    if main.terminated or ended or (deleted and not pod.spec.node_name):
        if status.reason == "DeadlineExceeded":
            return Verdict(Stage.FAILED, f"{its_pod} {disruption}")
        if disruption:
            return Verdict(Stage.DISRUPTED, f"{its_pod} {disruption}")
        return Verdict(Stage.FAILED, f"{its_pod} {_failure(status, main)}")
    if abandoned or status.phase == "Unknown":
        return Verdict(Stage.LOST, f"{its_pod} was lost with the node {pod.spec.node_name}")
    if leaving or status.phase == "Failed":
        return Verdict(Stage.LOST, f"{its_pod} {disruption or 'failed'}")
    if main.running:
        # The node controller marks the Pods of a silent node so, minutes before they are deleted.
        unready = conditions.get(("Ready", "False"))
        if unready and not unready.reason and ("ContainersReady", "True") in conditions:
            disruption = disruption or f"is on the node {pod.spec.node_name}, which is not ready"
        return Verdict(Stage.RUNNING, disruption and f"{its_pod} {disruption}")
    if unplaced := conditions.get(("PodScheduled", "False")):
        return Verdict(Stage.STUCK, f"{its_pod} cannot be scheduled{_quoted(unplaced)}")
    for one in (*status.init_container_statuses, *status.container_statuses):
        if (waiting := one.state.waiting) and waiting.reason not in _STARTING:
            # A sidecar that will never start does not keep the worker from starting.
            hopeless = waiting.reason == "InvalidImageName" and (
                one.name == name or one in status.init_container_statuses
            )
            what = f"pull the image {one.image}" if "Image" in waiting.reason else f"start {one.name}"
            stage = Stage.FAILED if hopeless else Stage.STUCK
            return Verdict(stage, f"{its_pod} cannot {what}{_quoted(waiting)}")
    return Verdict(Stage.STARTING)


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
    """With `tail`, the message is the end of a log."""
    message = " ".join(detail.message.split())
    message = message[-_QUOTED_LENGTH:] if tail else message[:_QUOTED_LENGTH]
    return (f" ({detail.reason})" if detail.reason else "") + (f": {message}" if message else "")
