"""Creates, reports on and deletes the Pods of one attempt.

It acts on the Pods' current state, so a missed watch event does no harm.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Protocol

from slipstream.executors.kubernetes.errors import BadPodError, PostponedError, UnusableError
from slipstream.executors.kubernetes.manifest import HAS_DUPLICATE, NUMBER
from slipstream.executors.kubernetes.status import ObservedPod, PodState, Stage, classify
from slipstream.executors.remote_executor import ExecutorEvents, LaunchRequest

_MAX_BACKOFF_SECONDS = 15
# After this time, a Pod that reports no problem but has not claimed its attempt gets a status message.
_SLOW_SECONDS = 10


class PodClient(Protocol):
    """Creates and deletes Pods. Both methods raise UnusableError or PostponedError."""

    async def create(
        self, launch_request: LaunchRequest, *, number: int, has_duplicate: bool
    ) -> ObservedPod | None: ...

    async def delete(self, pod: ObservedPod) -> None: ...


@dataclass(eq=False)
class _TrackedPod:
    pod: ObservedPod
    state: PodState
    exists: bool = True
    reported: PodState | None = None  # the last state that was reported to the scheduler
    is_deleted_by_us: bool = False  # we have deleted it
    found_at: float = field(default_factory=monotonic)
    changed_at: float = field(default_factory=monotonic)

    @property
    def is_used_up(self) -> bool:
        return self.is_deleted_by_us or self.state.stage.is_over or self.state.stage is Stage.LOST


class PodReconciler:
    def __init__(self, attempt: str, pod_client: PodClient, grace_seconds: float) -> None:
        self._attempt, self._pod_client, self._grace_seconds = attempt, pod_client, grace_seconds
        self._pods: dict[str, _TrackedPod] = {}  # by uid
        self._launch_request: LaunchRequest | None = None  # set until the last `send` has been acted on
        self._sent_at = 0.0
        self._ended_at: float | None = None
        self._number = 0  # of the next Pod
        # True if two Pods may have been able to claim the attempt. The end of one Pod then proves nothing,
        # and the worker's lease decides whether the attempt is lost.
        self._has_duplicate = False
        # While this is false, an earlier leader may have created a Pod that has since been force-deleted.
        self._knows_earlier_pods = False
        self._status_message: str | None = None
        self._backoff_count = 0
        self._not_before = 0.0
        self._changed = asyncio.Event()

    def send(self, launch_request: LaunchRequest) -> None:
        self._launch_request, self._sent_at, self._ended_at = launch_request, monotonic(), None
        self._knows_earlier_pods |= not launch_request.is_repeat
        self._changed.set()

    def set_live(self, live: bool) -> None:
        if live:
            self._ended_at = None
        else:
            self._launch_request, self._ended_at = None, self._ended_at or monotonic()
            self._changed.set()

    def observe(self, pod: ObservedPod, *, deleted: bool = False) -> None:
        state = classify(pod, deleted=deleted)
        known = self._pods.setdefault(pod.metadata.uid, _TrackedPod(pod, state))
        known.pod, known.exists = pod, not deleted
        # Once a Pod has ended its state is kept, so that our own deletion is not reported as the cause.
        if state != known.state and not known.state.stage.is_over:
            known.state, known.changed_at = state, monotonic()
        annotations = pod.metadata.annotations
        number = annotations.get(NUMBER, "")
        self._number = max(self._number, int(number) + 1 if number.isdecimal() else 1)
        self._has_duplicate |= annotations.get(HAS_DUPLICATE) == "true"
        self._knows_earlier_pods = True
        self._changed.set()

    def mark_missing_pods(self, uids: set[str], listed_at: float) -> None:
        """Mark the Pods that a fresh listing lacks as deleted.

        They went while no watch ran, so how they ended is unknown.
        """
        for uid, known in self._pods.items():
            if known.exists and uid not in uids and known.found_at < listed_at:
                known.exists = False
                if not known.is_used_up:
                    known.state = PodState(Stage.LOST, f"its Pod {known.pod.metadata.name} was deleted")
                self._changed.set()

    async def run(self, executor_events: ExecutorEvents) -> None:
        """Reconcile until the attempt has ended and its Pods are gone."""
        while self._ended_at is None or any(known.exists for known in self._pods.values()):
            self._changed.clear()
            for known in list(self._pods.values()):
                await self._report(known, executor_events)
            if monotonic() >= self._not_before:
                try:
                    await self._remove_finished()
                    await self._ensure_pod(executor_events)
                except (UnusableError, PostponedError) as error:
                    self._back_off()
                    if self._launch_request:
                        await self._set_status_message(str(error), executor_events)
            pause = self._not_before - monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(pause if pause > 0 else _MAX_BACKOFF_SECONDS):
                    await self._changed.wait()

    async def _report(self, known: _TrackedPod, executor_events: ExecutorEvents) -> None:
        state = known.state
        if state == known.reported or known.is_deleted_by_us or self._ended_at:
            known.reported = state
            return
        if state.stage.is_over and state.why and not self._has_duplicate:
            await (
                executor_events.attempt_failed
                if state.stage is Stage.FAILED
                else executor_events.attempt_disrupted
            )(self._attempt, state.why)
            if state.stage is Stage.FAILED:
                self._launch_request = None
        # If the Pod is done, its outcome is stored or its claim was refused.
        if state.stage is not Stage.DONE:
            await self._set_status_message(state.why, executor_events)
        known.reported = state

    async def _remove_finished(self) -> None:
        """Delete the Pods whose worker has ended, even if sidecars still run.

        A Pod is deleted only after the scheduler has been told why it ended.
        """
        for known in list(self._pods.values()):
            if not known.exists or known.is_deleted_by_us or known.pod.metadata.deletion_timestamp:
                continue
            stage = known.state.stage
            if self._ended_at is None:
                is_due = stage.is_over and known.reported == known.state
            else:
                # A worker keeps running briefly after its attempt ends, and the Pod's status lags behind
                # both.
                may_work = stage in (Stage.STARTING, Stage.RUNNING) and known.pod.spec.node_name
                is_due = not may_work or monotonic() >= self._ended_at + self._grace_seconds
            if is_due:
                await self._pod_client.delete(known.pod)
                known.is_deleted_by_us = True

    async def _ensure_pod(self, executor_events: ExecutorEvents) -> None:
        if not (launch_request := self._launch_request):
            return
        pods = list(self._pods.values())
        if current := next((known for known in pods if not known.is_used_up), None):
            self._launch_request = None
            if not current.state.why and self._sent_at > current.changed_at + _SLOW_SECONDS:
                await self._set_status_message(_slow_start_message(current), executor_events)
            return
        if any(known.reported != known.state for known in pods):
            # An earlier Pod's end is about to be reported, and must not be mistaken for the end of the next
            # Pod.
            return
        self._has_duplicate |= any(not known.state.stage.is_over for known in pods)
        try:
            if idle := next((known for known in pods if known.state.stage is Stage.DONE), None):
                name = idle.pod.metadata.name
                raise BadPodError(f"its Pod {name} ended without running it; check the container's command")
            has_duplicate = self._has_duplicate or not self._knows_earlier_pods
            made = await self._pod_client.create(
                launch_request, number=self._number, has_duplicate=has_duplicate
            )
        except BadPodError as error:
            await (
                self._set_status_message(str(error), executor_events)
                if self._has_duplicate
                else executor_events.attempt_failed(self._attempt, str(error))
            )
        else:
            self._pods = {
                uid: known for uid, known in self._pods.items() if known.exists or known not in pods
            }
            if made and made.metadata.uid not in self._pods:
                self.observe(made)
            if pods:
                self._back_off()  # This prevents a busy loop when a node rejects every Pod.
        self._launch_request = None

    async def _set_status_message(self, message: str | None, executor_events: ExecutorEvents) -> None:
        if message != self._status_message:
            await executor_events.set_status_message(self._attempt, message)
            self._status_message = message

    def _back_off(self) -> None:
        self._not_before = monotonic() + min(0.25 * 2**self._backoff_count, _MAX_BACKOFF_SECONDS)
        self._backoff_count = min(self._backoff_count + 1, 10)


def _slow_start_message(known: _TrackedPod) -> str:
    name = known.pod.metadata.name
    if known.state.stage is Stage.RUNNING:
        return f"its Pod {name} runs, but has not reached the server; see `kubectl logs {name}`"
    return f"its Pod {name} has not started; see `kubectl describe pod {name}`"
