"""Runs the Kubernetes executor without a server, and records its status callbacks."""

import asyncio
import contextlib
import json
import threading
import uuid

from slipstream.core.settings import Remote
from slipstream.executors.kubernetes import KubernetesExecutor
from slipstream.executors.remote_executor import LaunchRequest
from slipstream.protocol.pods import tidy
from tests.support.server import until

SERVER_URL = "http://127.0.0.1:9"  # no worker is run with it


def launch_request(script=None, spec=None, metadata=None, pod_config=None, **fields):
    """Its Pod runs the shell `script`, which gets the worker's command as its arguments."""
    base = {"name": "base", "command": ["sh", "-c", script or "exec sleep 600"]}
    spec = dict(spec or {})
    spec["containers"] = [base | spec.pop("base", {}), *spec.get("containers", ())]
    pod_config = pod_config or {"overrides": [tidy({"metadata": metadata, "spec": spec})]}
    ids = {"dag_id": "d", "run_id": "r", "task_id": "t", "map_index": -1, "try_number": 1}
    given = {"attempt": str(uuid.uuid4()), "queue": "", "executor_config": json.dumps(pod_config)}
    return LaunchRequest(**given | ids | {"token": "the-attempts-token"} | fields)


class ExecutorHarness:
    """Runs the executor in a thread, until the block ends."""

    def __init__(self, template, **settings):
        self.remote_executor = KubernetesExecutor(
            Remote(**{"server_url": SERVER_URL, "pod_template": template} | settings)
        )
        self.reports, self.trouble = [], "nothing has been reported yet"

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self.remote_executor.run(self))
        self._thread = threading.Thread(
            target=self._loop.run_until_complete, args=[asyncio.wait([self._task])]
        )
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()
        self._loop.close()
        with contextlib.suppress(asyncio.CancelledError):
            self._task.result()

    def send(self, one):
        self._loop.call_soon_threadsafe(self.remote_executor.send, one)
        return one

    def keep_only(self, *requests):
        self._loop.call_soon_threadsafe(self.remote_executor.keep_only, {one.attempt for one in requests})

    def wait_for_report(self, kind, one, words):
        def found():
            texts = (text for said, attempt, text in self.reports if (said, attempt) == (kind, one.attempt))
            return next((text for text in texts if words in (text or "")), None)

        try:
            return until(found, f"{kind}: {words}")
        finally:
            print(self.trouble, self.reports)

    def endings(self):
        return [note for note in self.reports if note[0] != "status_message"]

    def wait_for_trouble(self, words):
        try:
            return until(lambda: words in (self.trouble or "") and self.trouble, f"the trouble {words!r}")
        finally:
            print(self.trouble)

    def wait_until_healthy(self):
        until(lambda: self.trouble is None, "the trouble to end")

    # The `ExecutorEvents` methods.

    def set_trouble(self, why):
        self.trouble = why

    async def set_status_message(self, attempt, why):
        self.reports.append(("status_message", attempt, why))

    async def attempt_failed(self, attempt, cause):
        self.reports.append(("failed", attempt, cause))

    async def attempt_disrupted(self, attempt, cause):
        self.reports.append(("disrupted", attempt, cause))
