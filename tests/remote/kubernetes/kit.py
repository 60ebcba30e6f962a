"""A courier on its own, with a desk that only takes notes."""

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


def launch_request(script=None, spec=None, metadata=None, wishes=None, **fields):
    """Its Pod runs the shell `script`, which gets the worker's command as its arguments."""
    base = {"name": "base", "command": ["sh", "-c", script or "exec sleep 600"]}
    spec = dict(spec or {})
    spec["containers"] = [base | spec.pop("base", {}), *spec.get("containers", ())]
    wishes = wishes or {"overrides": [tidy({"metadata": metadata, "spec": spec})]}
    ids = {"dag_id": "d", "run_id": "r", "task_id": "t", "map_index": -1, "try_number": 1}
    given = {"attempt": str(uuid.uuid4()), "queue": "", "executor_config": json.dumps(wishes)}
    return LaunchRequest(**given | ids | {"token": "the-attempts-token"} | fields)


class Office:
    """Runs a courier in a thread, until the block ends."""

    def __init__(self, template, **settings):
        self.remote_executor = KubernetesExecutor(
            Remote(**{"server_url": SERVER_URL, "pod_template": template} | settings)
        )
        self.notes, self.trouble = [], "it has not said yet"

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

    def keep_only(self, *parcels):
        self._loop.call_soon_threadsafe(self.remote_executor.keep_only, {one.attempt for one in parcels})

    def heard(self, kind, one, words):
        def found():
            notes = (text for said, attempt, text in self.notes if (said, attempt) == (kind, one.attempt))
            return next((text for text in notes if words in (text or "")), None)

        try:
            return until(found, f"{kind}: {words}")
        finally:
            print(self.trouble, self.notes)

    def endings(self):
        return [note for note in self.notes if note[0] != "remark"]

    def is_troubled(self, words):
        try:
            return until(lambda: words in (self.trouble or "") and self.trouble, f"the trouble {words!r}")
        finally:
            print(self.trouble)

    def is_well(self):
        until(lambda: self.trouble is None, "the trouble to end")

    # The desk.

    def troubled(self, why):
        self.trouble = why

    async def remark(self, attempt, why):
        self.notes.append(("remark", attempt, why))

    async def gone(self, attempt, cause):
        self.notes.append(("gone", attempt, cause))

    async def vanished(self, attempt, cause):
        self.notes.append(("vanished", attempt, cause))
