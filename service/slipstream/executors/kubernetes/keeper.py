"""Looks after the Pods of one attempt. It acts on their present state, so a missed event does no harm."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Protocol

from slipstream.executors.couriers import Desk, Parcel
from slipstream.executors.kubernetes.errors import BadPodError, PostponedError, UnusableError
from slipstream.executors.kubernetes.manifest import NUMBER, RIVALLED
from slipstream.executors.kubernetes.status import Sighting, Stage, Verdict, judge

_LONGEST_PAUSE = 15
_SLOW_SECONDS = 10  # after these, a Pod that names no obstacle and has not claimed its attempt is remarked on


class Yard(Protocol):
    """Both raise UnusableError or PostponedError."""

    async def create(self, parcel: Parcel, *, number: int, rivalled: bool) -> Sighting | None: ...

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


class Keeper:
    def __init__(self, attempt: str, yard: Yard, linger_seconds: float) -> None:
        self._attempt, self._yard, self._linger_seconds = attempt, yard, linger_seconds
        self._pods: dict[str, _Known] = {}  # by uid
        self._parcel: Parcel | None = None  # while a `send` is unanswered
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

    def send(self, parcel: Parcel) -> None:
        self._parcel, self._sent_at, self._ended_at = parcel, monotonic(), None
        self._knows_past |= not parcel.is_repeat
        self._stirred.set()

    def set_live(self, live: bool) -> None:
        if live:
            self._ended_at = None
        else:
            self._parcel, self._ended_at = None, self._ended_at or monotonic()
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

    async def run(self, desk: Desk) -> None:
        """Until the attempt has ended and its Pods are gone."""
        while self._ended_at is None or any(known.exists for known in self._pods.values()):
            self._stirred.clear()
            for known in list(self._pods.values()):
                await self._report(known, desk)
            if monotonic() >= self._not_before:
                try:
                    await self._remove_finished()
                    await self._provide(desk)
                except (UnusableError, PostponedError) as error:
                    self._pause()
                    if self._parcel:
                        await self._say(str(error), desk)
            pause = self._not_before - monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(pause if pause > 0 else _LONGEST_PAUSE):
                    await self._stirred.wait()

    async def _report(self, known: _Known, desk: Desk) -> None:
        verdict = known.verdict
        if verdict == known.told or known.dismissed or self._ended_at:
            known.told = verdict
            return
        if verdict.stage.is_over and verdict.why and not self._rivalled:
            await (desk.gone if verdict.stage is Stage.FAILED else desk.vanished)(self._attempt, verdict.why)
            if verdict.stage is Stage.FAILED:
                self._parcel = None
        if verdict.stage is not Stage.DONE:  # then its outcome is in, or its claim was refused
            await self._say(verdict.why, desk)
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
                await self._yard.delete(known.pod)
                known.dismissed = True

    async def _provide(self, desk: Desk) -> None:
        if not (parcel := self._parcel):
            return
        pods = list(self._pods.values())
        if current := next((known for known in pods if not known.is_spent), None):
            self._parcel = None
            if not current.verdict.why and self._sent_at > current.changed_at + _SLOW_SECONDS:
                await self._say(_slowness(current), desk)
            return
        if any(known.told != known.verdict for known in pods):
            return  # its end is about to be reported, and must not be taken for the next one's
        self._rivalled |= any(not known.verdict.stage.is_over for known in pods)
        try:
            if idle := next((known for known in pods if known.verdict.stage is Stage.DONE), None):
                name = idle.pod.metadata.name
                raise BadPodError(f"its Pod {name} ended without running it; check the container's command")
            rivalled = self._rivalled or not self._knows_past
            made = await self._yard.create(parcel, number=self._number, rivalled=rivalled)
        except BadPodError as error:
            await (self._say(str(error), desk) if self._rivalled else desk.gone(self._attempt, str(error)))
        else:
            self._pods = {
                uid: known for uid, known in self._pods.items() if known.exists or known not in pods
            }
            if made and made.metadata.uid not in self._pods:
                self.saw(made)
            if pods:
                self._pause()  # a node that turns every Pod away must not make us spin
        self._parcel = None

    async def _say(self, remark: str | None, desk: Desk) -> None:
        if remark != self._remark:
            await desk.remark(self._attempt, remark)
            self._remark = remark

    def _pause(self) -> None:
        self._not_before = monotonic() + min(0.25 * 2**self._setbacks, _LONGEST_PAUSE)
        self._setbacks = min(self._setbacks + 1, 10)


def _slowness(known: _Known) -> str:
    name = known.pod.metadata.name
    if known.verdict.stage is Stage.RUNNING:
        return f"its Pod {name} runs, but has not reached the server; see `kubectl logs {name}`"
    return f"its Pod {name} has not started; see `kubectl describe pod {name}`"
