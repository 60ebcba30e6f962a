"""Looks after the Pods of one attempt. It acts on their present state, so a missed event does no harm."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Protocol

from slipstream.executors.kubernetes.errors import BadPodError, PostponedError, UnusableError
from slipstream.executors.kubernetes.manifest import NUMBER, RIVALLED
from slipstream.executors.kubernetes.status import Sighting, Stage, Verdict, judge
from slipstream.executors.remote_executor import ExecutorEvents, LaunchRequest

_LONGEST_PAUSE = 15
_SLOW_SECONDS = 10  # after these, a Pod that names no obstacle and has not claimed its attempt is remarked on


class PodClient(Protocol):
    """Both raise UnusableError or PostponedError."""

    async def create(
        self, launch_request: LaunchRequest, *, number: int, rivalled: bool
    ) -> Sighting | None: ...

    async def delete(self, pod: Sighting) -> None: ...


@dataclass(eq=False)
class _Known:
    pod: Sighting
    verdict: Verdict
    exists: bool = True
    told: Verdict | None = None  # what the desk has heard of it
    dismissed: bool = False  # we have deleted it
    found_at: float = field(default_factory=monotonic)
    changed_at: float = field(default_factory=monotonic)

    @property
    def is_spent(self) -> bool:
        return self.dismissed or self.verdict.stage.is_over or self.verdict.stage is Stage.LOST


class PodReconciler:
    def __init__(self, attempt: str, pod_client: PodClient, linger_seconds: float) -> None:
        self._attempt, self._pod_client, self._linger_seconds = attempt, pod_client, linger_seconds
        self._pods: dict[str, _Known] = {}  # by uid
        self._launch_request: LaunchRequest | None = None  # while a `send` is unanswered
        self._sent_at = 0.0
        self._ended_at: float | None = None
        self._number = 0  # of the next Pod
        # Two Pods may have been able to claim it. Then the end of one proves nothing, and the lease decides.
        self._rivalled = False
        self._knows_past = False  # otherwise an earlier leader may have made a Pod that was deleted by force
        self._remark: str | None = None
        self._setbacks = 0
        self._not_before = 0.0
        self._stirred = asyncio.Event()

    def send(self, launch_request: LaunchRequest) -> None:
        self._launch_request, self._sent_at, self._ended_at = launch_request, monotonic(), None
        self._knows_past |= not launch_request.is_repeat
        self._stirred.set()

    def set_live(self, live: bool) -> None:
        if live:
            self._ended_at = None
        else:
            self._launch_request, self._ended_at = None, self._ended_at or monotonic()
            self._stirred.set()

    def saw(self, pod: Sighting, *, deleted: bool = False) -> None:
        verdict = judge(pod, deleted=deleted)
        known = self._pods.setdefault(pod.metadata.uid, _Known(pod, verdict))
        known.pod, known.exists = pod, not deleted
        if verdict != known.verdict and not known.verdict.stage.is_over:  # our deletion is not the cause
            known.verdict, known.changed_at = verdict, monotonic()
        notes = pod.metadata.annotations
        number = notes.get(NUMBER, "")
        self._number = max(self._number, int(number) + 1 if number.isdecimal() else 1)
        self._rivalled |= notes.get(RIVALLED) == "true"
        self._knows_past = True
        self._stirred.set()

    def miss_all_but(self, uids: set[str], listed_at: float) -> None:
        """Nothing tells how those ended that went while nobody watched."""
        for uid, known in self._pods.items():
            if known.exists and uid not in uids and known.found_at < listed_at:
                known.exists = False
                if not known.is_spent:
                    known.verdict = Verdict(Stage.LOST, f"its Pod {known.pod.metadata.name} was deleted")
                self._stirred.set()

    async def run(self, executor_events: ExecutorEvents) -> None:
        """Until the attempt has ended and its Pods are gone."""
        while self._ended_at is None or any(known.exists for known in self._pods.values()):
            self._stirred.clear()
            for known in list(self._pods.values()):
                await self._report(known, executor_events)
            if monotonic() >= self._not_before:
                try:
                    await self._remove_finished()
                    await self._provide(executor_events)
                except (UnusableError, PostponedError) as error:
                    self._pause()
                    if self._launch_request:
                        await self._say(str(error), executor_events)
            pause = self._not_before - monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(pause if pause > 0 else _LONGEST_PAUSE):
                    await self._stirred.wait()

    async def _report(self, known: _Known, executor_events: ExecutorEvents) -> None:
        verdict = known.verdict
        if verdict == known.told or known.dismissed or self._ended_at:
            known.told = verdict
            return
        if verdict.stage.is_over and verdict.why and not self._rivalled:
            await (executor_events.gone if verdict.stage is Stage.FAILED else executor_events.vanished)(
                self._attempt, verdict.why
            )
            if verdict.stage is Stage.FAILED:
                self._launch_request = None
        if verdict.stage is not Stage.DONE:  # then its outcome is in, or its claim was refused
            await self._say(verdict.why, executor_events)
        known.told = verdict

    async def _remove_finished(self) -> None:
        """Also when only sidecars are left. A Pod goes only once the desk has heard why it ended."""
        for known in list(self._pods.values()):
            if not known.exists or known.dismissed or known.pod.metadata.deletion_timestamp:
                continue
            stage = known.verdict.stage
            if self._ended_at is None:
                is_due = stage.is_over and known.told == known.verdict
            else:
                # A worker outlasts its attempt for a moment, and a Pod's status lags behind both.
                may_work = stage in (Stage.STARTING, Stage.RUNNING) and known.pod.spec.node_name
                is_due = not may_work or monotonic() >= self._ended_at + self._linger_seconds
            if is_due:
                await self._pod_client.delete(known.pod)
                known.dismissed = True

    async def _provide(self, executor_events: ExecutorEvents) -> None:
        if not (launch_request := self._launch_request):
            return
        pods = list(self._pods.values())
        if current := next((known for known in pods if not known.is_spent), None):
            self._launch_request = None
            if not current.verdict.why and self._sent_at > current.changed_at + _SLOW_SECONDS:
                await self._say(_slowness(current), executor_events)
            return
        if any(known.told != known.verdict for known in pods):
            return  # its end is about to be reported, and must not be taken for the next one's
        self._rivalled |= any(not known.verdict.stage.is_over for known in pods)
        try:
            if idle := next((known for known in pods if known.verdict.stage is Stage.DONE), None):
                name = idle.pod.metadata.name
                raise BadPodError(f"its Pod {name} ended without running it; check the container's command")
            rivalled = self._rivalled or not self._knows_past
            made = await self._pod_client.create(launch_request, number=self._number, rivalled=rivalled)
        except BadPodError as error:
            await (
                self._say(str(error), executor_events)
                if self._rivalled
                else executor_events.gone(self._attempt, str(error))
            )
        else:
            self._pods = {
                uid: known for uid, known in self._pods.items() if known.exists or known not in pods
            }
            if made and made.metadata.uid not in self._pods:
                self.saw(made)
            if pods:
                self._pause()  # a node that turns every Pod away must not make us spin
        self._launch_request = None

    async def _say(self, remark: str | None, executor_events: ExecutorEvents) -> None:
        if remark != self._remark:
            await executor_events.remark(self._attempt, remark)
            self._remark = remark

    def _pause(self) -> None:
        self._not_before = monotonic() + min(0.25 * 2**self._setbacks, _LONGEST_PAUSE)
        self._setbacks = min(self._setbacks + 1, 10)


def _slowness(known: _Known) -> str:
    name = known.pod.metadata.name
    if known.verdict.stage is Stage.RUNNING:
        return f"its Pod {name} runs, but has not reached the server; see `kubectl logs {name}`"
    return f"its Pod {name} has not started; see `kubectl describe pod {name}`"
