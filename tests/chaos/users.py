"""Simulated users who trigger, clear, cancel and edit throughout, and record what the API acknowledged."""

import itertools
import shutil
import threading
import time
from pathlib import Path

from tests.chaos import dags
from tests.support.server import run_path, until

DAGS, MOST_ACTIVE_RUNS = 8, 8


class Users:
    def __init__(self, deployment, rng):
        self._deployment, self._rng = deployment, rng
        self._numbers = itertools.count()
        self._sources, self._recent = {}, []
        self.shapes, self.triggered, self.variables, self.clears = {}, set(), set(), []
        self.cancelled = {}  # whether that was acknowledged, by run
        self.cleared_or_cancelled = set()  # runs that were cleared or cancelled, acknowledged or not
        self.import_errors = set()  # the causes that were seen
        self.stopping = threading.Event()

    def set_up(self):
        server = self._deployment.first
        (server.scratch / "locks").mkdir()
        shutil.copy(Path(__file__).with_name("journal.py"), server.dags)
        server.call("POST", "/pools", {"name": "narrow", "slots": 2}, status=201)
        server.write("permanent.py", dags.permanent_dags(int(time.time()) - dags.TICK_SECONDS))
        for dag_id in (f"dag_{number}" for number in range(DAGS)):
            self._sources[dag_id], self.shapes[dag_id] = dags.random_dag(dag_id, self._rng)
            server.write(f"{dag_id}.py", self._sources[dag_id])
        until(lambda: server.get("/dags")["total_entries"] == DAGS + 2)

    def act(self):
        actions = [self._trigger] * 12 + [self._clear] * 4 + [self._cancel, self._set_variable, self._edit]
        while not self.stopping.wait(0.05):
            self._rng.choice(actions)()

    def _trigger(self):
        active = self._deployment.request("GET", "/dags/~/dagRuns?state=queued&state=running&limit=0")
        if active and active["total_entries"] < MOST_ACTIVE_RUNS:
            key = (self._rng.choice(sorted(self.shapes)), f"run_{next(self._numbers)}")
            if self._deployment.request("POST", f"/dags/{key[0]}/dagRuns", {"dag_run_id": key[1]}):
                self.triggered.add(key)
                self._recent = [*self._recent[-5:], key]

    def _a_run(self, third):
        """A third of the runs may be cleared, a third cancelled, and the rest are left alone."""
        fitting = [key for key in self._recent if int(key[1].removeprefix("run_")) % 3 == third]
        return self._rng.choice(fitting) if fitting else None

    def _clear(self):
        if (key := self._a_run(0)) and sum(one[0] == key for one in self.clears) < 4:
            self.cleared_or_cancelled.add(key)
            task_id, asked_at = self._rng.choice(sorted(self.shapes[key[0]])), time.monotonic()
            clearing = {"dag_run_id": key[1], "task_ids": [task_id], "dry_run": False, "only_failed": False}
            clearing["include_downstream"] = self._rng.random() < 0.5
            if self._deployment.request("POST", f"/dags/{key[0]}/clearTaskInstances", clearing):
                self.clears.append((key, task_id, asked_at))

    def _cancel(self):
        if (key := self._a_run(1)) and key not in self.cancelled:
            self.cleared_or_cancelled.add(key)
            self.cancelled[key] = False
            self.cancelled[key] = bool(self._deployment.request("POST", f"{run_path(*key)}/cancel"))

    def _set_variable(self):
        key = f"variable_{next(self._numbers)}"
        if self._deployment.request("POST", "/variables", {"key": key, "value": "1"}):
            self.variables.add(key)

    def _edit(self):
        if listed := self._deployment.request("GET", "/importErrors"):
            self.import_errors |= {error["cause"] for error in listed["import_errors"]}
        if self._rng.random() < 0.2:
            dag_id = self._rng.choice(sorted(self.shapes))
            self._deployment.first.write(
                f"{dag_id}.py", f"{self._sources[dag_id]}EDIT = {next(self._numbers)}\n"
            )
