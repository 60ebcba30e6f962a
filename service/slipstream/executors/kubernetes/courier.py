"""Keeps a connection to the cluster and a watch on this installation's Pods, for the keepers of attempts."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from importlib import import_module
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, NoReturn

import msgspec

from slipstream.core import pods
from slipstream.core.masking import MASK
from slipstream.core.pods import Pod, PodWishes
from slipstream.core.settings import Remote
from slipstream.executors.couriers import Desk, Parcel
from slipstream.executors.kubernetes.errors import BadPodError, ExpiredError, PostponedError, UnusableError
from slipstream.executors.kubernetes.keeper import Keeper
from slipstream.executors.kubernetes.manifest import ATTEMPT, INSTALLATION, installation_of, pod_for
from slipstream.executors.kubernetes.status import Sighting
from slipstream.executors.kubernetes.template import read_template

if TYPE_CHECKING:
    from slipstream.executors.kubernetes.cluster import Cluster

_CHECK_SECONDS = 60
_RETRY_SECONDS = 2
_REWATCH_SECONDS = 0.5


class KubernetesCourier:
    _cluster: "Cluster"  # from the first check that passes

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._selector = f"{INSTALLATION}={installation_of(remote.server_url)}"
        self._keepers: dict[str, Keeper] = {}
        self._newcomers: asyncio.Queue[str] = asyncio.Queue()
        self._version: str | None = None  # from which the watch goes on
        self._connected, self._listed, self._in_doubt = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._check_trouble: str | None = None
        self._watch_trouble: str | None = None

    async def run(self, desk: Desk) -> NoReturn:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._check(desk))
                tasks.create_task(self._watch(desk))
                await self._listed.wait()  # or an attempt that has a Pod would seem to have none
                while True:
                    tasks.create_task(self._keep(await self._newcomers.get(), desk))
        finally:
            if self._connected.is_set():
                await self._cluster.close()

    def send(self, parcel: Parcel) -> None:
        self._keeper(parcel.attempt).send(parcel)

    def keep_only(self, attempts: Collection[str]) -> None:
        live = set(attempts)
        for attempt, keeper in self._keepers.items():
            keeper.set_live(attempt in live)

    # For the keepers.

    async def create(self, parcel: Parcel, *, number: int, rivalled: bool) -> Sighting | None:
        with self._doubting():
            wanted = await self._wanted(msgspec.json.decode(parcel.executor_config, type=PodWishes))
            pod = pod_for(parcel, wanted, self._remote.server_url, number=number, rivalled=rivalled)
            try:
                return await self._cluster.create(pod)
            except (BadPodError, PostponedError) as error:  # an admission webhook may quote the Pod
                raise type(error)(str(error).replace(parcel.token, MASK)) from None

    async def delete(self, pod: Sighting) -> None:
        with self._doubting():
            await self._cluster.delete(pod.metadata)

    def _keeper(self, attempt: str) -> Keeper:
        if attempt not in self._keepers:
            self._keepers[attempt] = Keeper(attempt, self, self._remote.lease_seconds)
            self._newcomers.put_nowait(attempt)
        return self._keepers[attempt]

    async def _keep(self, attempt: str, desk: Desk) -> None:
        await self._keepers[attempt].run(desk)
        del self._keepers[attempt]

    # What a Pod is made from.

    async def _wanted(self, wishes: PodWishes) -> Pod:
        if wishes.problem:
            raise BadPodError(wishes.problem)
        ours = self._cluster.namespace
        if wishes.template_file:
            try:
                pod = await asyncio.to_thread(read_template, Path(wishes.template_file))
            except ValueError as error:
                raise BadPodError(str(error)) from None
        else:
            pod = pods.merged(await self._template(), pods.tidy({"metadata": {"namespace": ours}}))
        pod = reduce(pods.merged, wishes.overrides, pod)
        if (asked := pod["metadata"].get("namespace", ours)) != ours:
            raise BadPodError(f"executor_config asks for the namespace {asked}, but Pods run only in {ours}")
        return pod

    async def _template(self) -> Pod:
        """Read each time, since a ConfigMap changes under a running server."""
        if not (path := self._remote.pod_template):
            raise UnusableError("there is no Pod template; name a YAML file with --pod-template")
        try:
            template = await asyncio.to_thread(read_template, path)
        except ValueError as error:
            raise UnusableError(str(error)) from None
        if not pods.main_of(template).get("image"):
            raise UnusableError(f"the Pod template {path} names no image")
        return template

    # The connection.

    @contextmanager
    def _doubting(self) -> Iterator[None]:
        try:
            yield
        except UnusableError:
            self._in_doubt.set()
            raise

    async def _check(self, desk: Desk) -> NoReturn:
        """It needs no attempt to find a trouble, or its end."""
        await asyncio.to_thread(import_module, f"{__package__}.cluster")
        while True:
            self._in_doubt.clear()
            try:
                await self._ensure_access()
                self._check_trouble = None
            except (UnusableError, PostponedError) as error:
                self._check_trouble = str(error)
            self._tell(desk)
            await asyncio.sleep(_RETRY_SECONDS)
            if not self._check_trouble:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._in_doubt.wait(), _CHECK_SECONDS)

    async def _ensure_access(self) -> None:
        """Credentials expire and are replaced, so a failure has them loaded again. The namespace stays."""
        from slipstream.executors.kubernetes.cluster import Cluster

        template = await self._template()
        old = self._cluster if self._connected.is_set() else None
        if old:
            with suppress(UnusableError):
                await old.check_access()
                return
        new = await Cluster.connect(old.namespace if old else template["metadata"].get("namespace"))
        try:
            await new.check_access()
        except BaseException:
            await new.close()
            raise
        self._cluster = new
        self._connected.set()
        if old:
            await old.close()

    def _tell(self, desk: Desk) -> None:
        desk.troubled(self._check_trouble or self._watch_trouble)

    # The watch.

    async def _watch(self, desk: Desk) -> NoReturn:
        failures = 0

        def on_event(kind: str, pod: Sighting) -> None:
            nonlocal failures
            self._version, failures = pod.metadata.resource_version, 0
            if kind != "BOOKMARK":
                self._saw(pod, deleted=kind == "DELETED")
            if self._watch_trouble:
                self._watch_trouble = None
                self._tell(desk)

        await self._connected.wait()
        while True:
            try:
                with self._doubting():
                    self._version = self._version or await self._list()
                    await self._cluster.watch(self._selector, self._version, on_event)
            except ExpiredError:
                self._version = None
            except (UnusableError, PostponedError) as error:
                if (failures := failures + 1) > 2:  # proxies cut idle connections, and tokens expire
                    self._watch_trouble = str(error)
                    self._tell(desk)
            await asyncio.sleep(_RETRY_SECONDS if failures > 1 else _REWATCH_SECONDS)

    async def _list(self) -> str:
        began = monotonic()
        found, version = await self._cluster.list_pods(self._selector)
        uids = {pod.metadata.uid for pod in found}
        for keeper in self._keepers.values():
            keeper.miss_all_but(uids, began)
        for pod in found:
            self._saw(pod)
        self._listed.set()
        return version

    def _saw(self, pod: Sighting, *, deleted: bool = False) -> None:
        if attempt := pod.metadata.annotations.get(ATTEMPT):
            self._keeper(attempt).saw(pod, deleted=deleted)
