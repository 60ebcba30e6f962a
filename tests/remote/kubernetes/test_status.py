"""Which states of a Pod prove that its worker has ended."""

import msgspec
import pytest

from slipstream.executors.kubernetes.status import ObservedPod, Stage, classify


def base(phase, name="base", **state):
    return {"phase": phase, "containerStatuses": [{"name": name, "image": "i:1", "state": state}]}


def condition(kind, status, reason=""):
    return {"type": kind, "status": status, "reason": reason}


def disrupted(reason):
    return {"conditions": [condition("DisruptionTarget", "True", reason)]}


RUNNING = base("Running", running={})
KILLED = base("Failed", terminated={"exitCode": 137, "reason": "Error"})
INIT_FAILED = [{"name": "sync", "state": {"terminated": {"exitCode": 2, "message": "no\nrepo"}}}]
SILENT_NODE = {"conditions": [condition("Ready", "False"), condition("ContainersReady", "True")]}


@pytest.mark.parametrize(
    ("status", "deleted", "stage", "why"),
    [
        ({}, False, Stage.STARTING, None),
        (base("Pending", waiting={"reason": "ContainerCreating"}), False, Stage.STARTING, None),
        (base("Pending", waiting={"reason": "ImagePullBackOff"}), False, Stage.STUCK, "pull the image i:1"),
        (base("Pending", waiting={"reason": "CreateContainerConfigError"}), False, Stage.STUCK, "start base"),
        (base("Pending", waiting={"reason": "InvalidImageName"}), False, Stage.FAILED, "InvalidImageName"),
        (base("Pending", "proxy", waiting={"reason": "InvalidImageName"}), False, Stage.STUCK, "Invalid"),
        (RUNNING, False, Stage.RUNNING, None),
        (RUNNING | {"reason": "Evicted"}, False, Stage.RUNNING, "was evicted"),
        (RUNNING | SILENT_NODE, False, Stage.RUNNING, "on the node n, which is not ready"),
        (RUNNING, True, Stage.LOST, "was deleted"),
        ({}, True, Stage.LOST, "was deleted"),
        (RUNNING | {"phase": "Unknown"}, False, Stage.LOST, "lost with the node n"),
        (RUNNING | {"phase": "Failed"}, False, Stage.LOST, "failed"),
        ({"phase": "Failed"} | disrupted("DeletionByPodGC"), True, Stage.LOST, "lost with the node n"),
        (RUNNING | disrupted("DeletionByTaintManager"), True, Stage.LOST, "DeletionByTaintManager"),
        (base("Running", terminated={"exitCode": 0}), False, Stage.DONE, None),
        (base("Running", terminated={"exitCode": 137, "reason": "OOMKilled"}), False, Stage.FAILED, "memory"),
        (base("Succeeded", terminated={"exitCode": 0}), True, Stage.DISRUPTED, "was deleted"),
        (KILLED, False, Stage.FAILED, "exit code 137"),
        (KILLED, True, Stage.DISRUPTED, "was deleted"),
        (KILLED | disrupted("PreemptionByScheduler"), False, Stage.DISRUPTED, "PreemptionByScheduler"),
        (KILLED | {"reason": "DeadlineExceeded"}, False, Stage.FAILED, "DeadlineExceeded"),
        ({"phase": "Failed", "reason": "OutOfcpu"}, False, Stage.DISRUPTED, "OutOfcpu"),
        (
            {"phase": "Failed", "initContainerStatuses": INIT_FAILED},
            *(False, Stage.FAILED, "exit code 2 in the init container sync: no repo"),
        ),
    ],
)
def test_a_status_gives_a_stage_and_a_reason(status, deleted, stage, why):
    metadata = {"name": "p", "annotations": {"slipstream/container": "base"}}
    pod = msgspec.convert({"metadata": metadata, "spec": {"nodeName": "n"}, "status": status}, ObservedPod)
    pod_state = classify(pod, deleted=deleted)
    assert pod_state.stage is stage
    assert why in pod_state.why if why else pod_state.why is None
