"""The Kubernetes executor: it watches this installation's Pods, and runs a reconciler for each attempt."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from importlib import import_module
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, NoReturn

import msgspec

from slipstream.common.masking import MASK
from slipstream.core.settings import Remote
from slipstream.executors.kubernetes.errors import BadPodError, ExpiredError, PostponedError, UnusableError
from slipstream.executors.kubernetes.manifest import ATTEMPT, INSTALLATION, installation_of, pod_for
from slipstream.executors.kubernetes.pod_reconciler import PodReconciler
from slipstream.executors.kubernetes.status import ObservedPod
from slipstream.executors.kubernetes.template import read_template
from slipstream.executors.remote_executor import ExecutorEvents, LaunchRequest
from slipstream.protocol import pods
from slipstream.protocol.pods import Pod, PodConfig

if TYPE_CHECKING:
    from slipstream.executors.kubernetes.cluster import Cluster

_CHECK_SECONDS = 60
_RETRY_SECONDS = 2
_REWATCH_SECONDS = 0.5


class KubernetesExecutor:
    _cluster: "Cluster"  # set by the first access check that passes

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._selector = f"{INSTALLATION}={installation_of(remote.server_url)}"
        self._reconcilers: dict[str, PodReconciler] = {}
        self._new_attempts: asyncio.Queue[str] = asyncio.Queue()
        self._version: str | None = None  # the resource version from which the watch resumes
        self._connected, self._listed, self._recheck = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._check_trouble: str | None = None
        self._watch_trouble: str | None = None

    async def run(self, executor_events: ExecutorEvents) -> NoReturn:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._check(executor_events))
                tasks.create_task(self._watch(executor_events))
                # Before the first listing, an attempt that has a Pod would seem to have none.
                await self._listed.wait()
                while True:
                    tasks.create_task(self._reconcile(await self._new_attempts.get(), executor_events))
        finally:
            if self._connected.is_set():
                await self._cluster.close()

    def send(self, launch_request: LaunchRequest) -> None:
        self._reconciler(launch_request.attempt).send(launch_request)

    def keep_only(self, attempts: Collection[str]) -> None:
        live = set(attempts)
        for attempt, reconciler in self._reconcilers.items():
            reconciler.set_live(attempt in live)

    # The `PodClient` methods, which the reconcilers call.

    async def create(
        self, launch_request: LaunchRequest, *, number: int, has_duplicate: bool
    ) -> ObservedPod | None:
        with self._rechecking_on_failure():
            wanted = await self._configured_pod(
                msgspec.json.decode(launch_request.executor_config, type=PodConfig)
            )
            pod = pod_for(
                launch_request, wanted, self._remote.server_url, number=number, has_duplicate=has_duplicate
            )
            try:
                return await self._cluster.create(pod)
            except (BadPodError, PostponedError) as error:  # an admission webhook may quote the Pod
                raise type(error)(str(error).replace(launch_request.token, MASK)) from None

    async def delete(self, pod: ObservedPod) -> None:
        with self._rechecking_on_failure():
            await self._cluster.delete(pod.metadata)

    def _reconciler(self, attempt: str) -> PodReconciler:
        if attempt not in self._reconcilers:
            self._reconcilers[attempt] = PodReconciler(attempt, self, self._remote.lease_seconds)
            self._new_attempts.put_nowait(attempt)
        return self._reconcilers[attempt]

    async def _reconcile(self, attempt: str, executor_events: ExecutorEvents) -> None:
        await self._reconcilers[attempt].run(executor_events)
        del self._reconcilers[attempt]

    # Building a Pod from the template and the task's executor_config.

    async def _configured_pod(self, pod_config: PodConfig) -> Pod:
        if pod_config.problem:
            raise BadPodError(pod_config.problem)
        ours = self._cluster.namespace
        if pod_config.template_file:
            try:
                pod = await asyncio.to_thread(read_template, Path(pod_config.template_file))
            except ValueError as error:
                raise BadPodError(str(error)) from None
        else:
            pod = pods.merged(await self._template(), pods.tidy({"metadata": {"namespace": ours}}))
        pod = reduce(pods.merged, pod_config.overrides, pod)
        if (asked := pod["metadata"].get("namespace", ours)) != ours:
            raise BadPodError(f"executor_config asks for the namespace {asked}, but Pods run only in {ours}")
        return pod

    async def _template(self) -> Pod:
        """Read the Pod template on every call, since a ConfigMap can change while the server runs."""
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
    def _rechecking_on_failure(self) -> Iterator[None]:
        try:
            yield
        except UnusableError:
            self._recheck.set()
            raise

    async def _check(self, executor_events: ExecutorEvents) -> NoReturn:
        """Check access to the cluster periodically, so that a problem and its end are noticed even when no
        task runs.
        """
        await asyncio.to_thread(import_module, f"{__package__}.cluster")
        while True:
            self._recheck.clear()
            try:
                await self._ensure_access()
                self._check_trouble = None
            except (UnusableError, PostponedError) as error:
                self._check_trouble = str(error)
            self._report_trouble(executor_events)
            await asyncio.sleep(_RETRY_SECONDS)
            if not self._check_trouble:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._recheck.wait(), _CHECK_SECONDS)

    async def _ensure_access(self) -> None:
        """Check access, and reload the credentials on failure, since they expire and get replaced.

        The namespace stays the same.
        """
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

    def _report_trouble(self, executor_events: ExecutorEvents) -> None:
        executor_events.set_trouble(self._check_trouble or self._watch_trouble)

    # The watch.

    async def _watch(self, executor_events: ExecutorEvents) -> NoReturn:
        failures = 0

        def on_event(kind: str, pod: ObservedPod) -> None:
            nonlocal failures
            self._version, failures = pod.metadata.resource_version, 0
            if kind != "BOOKMARK":
                self._observe(pod, deleted=kind == "DELETED")
            if self._watch_trouble:
                self._watch_trouble = None
                self._report_trouble(executor_events)

        await self._connected.wait()
        while True:
            try:
                with self._rechecking_on_failure():
                    self._version = self._version or await self._list()
                    await self._cluster.watch(self._selector, self._version, on_event)
            except ExpiredError:
                self._version = None
            except (UnusableError, PostponedError) as error:
                if (failures := failures + 1) > 2:  # proxies cut idle connections, and tokens expire
                    self._watch_trouble = str(error)
                    self._report_trouble(executor_events)
            await asyncio.sleep(_RETRY_SECONDS if failures > 1 else _REWATCH_SECONDS)

    async def _list(self) -> str:
        began = monotonic()
        found, version = await self._cluster.list_pods(self._selector)
        uids = {pod.metadata.uid for pod in found}
        for reconciler in self._reconcilers.values():
            reconciler.mark_missing_pods(uids, began)
        for pod in found:
            self._observe(pod)
        self._listed.set()
        return version

    def _observe(self, pod: ObservedPod, *, deleted: bool = False) -> None:
        if attempt := pod.metadata.annotations.get(ATTEMPT):
            self._reconciler(attempt).observe(pod, deleted=deleted)
