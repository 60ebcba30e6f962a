"""Compares what the tasks wrote in their journal with what the API acknowledged, and with what it says now."""

import itertools
import json
import re
from collections import Counter, defaultdict
from datetime import datetime, timedelta

from slipstream.core.scheduling.transitions import TASK_MOVES, WAITING, Cause
from tests.chaos.dags import TICK_SECONDS
from tests.support.server import run_path

NEAR_SECONDS = 10  # how far a kill may be from the start of a try that it ended
KILLED = "^lost: |killed by SIGKILL|together with its fork server"
LEASE_ENDED = "lease|was silent"


class InvariantChecker:
    def __init__(self, deployment, users):
        self._deployment, self._users, self._server = deployment, users, deployment.first
        self.entries = [json.loads(line) for line in self._server.journal()]
        self._by_run = defaultdict(lambda: defaultdict(list))
        for entry in self.entries:
            self._by_run[entry["dag"], entry["run"]][entry["task"], entry["index"]].append(entry)
        self.runs = {
            (run["dag_id"], run["dag_run_id"]): run for run in self._all("/dags/~/dagRuns", "dag_runs")
        }

    def _all(self, path, key):
        rows = []
        while page := self._server.get(f"{path}?limit=1000&offset={len(rows)}")[key]:
            rows += page
        return rows

    def violations(self):
        for entry in self.entries:
            if entry["what"] not in ("began", "failed", "done"):
                is_stopped = (entry["dag"], entry["run"]) in self._users.cleared_or_cancelled
                if not (is_stopped and entry["what"] == "lost its push"):
                    yield f"a task {entry['what']}: {entry}"
        # A kill may fail a parse. A full disk may not.
        yield from (f"a file did not load: {one}" for one in self._users.import_errors if "No space" in one)
        yield from self._of_acknowledgements()
        yield from self._of_schedules()
        yield from self._of_outcomes()
        yield from self._of_moves()
        for key, run in self.runs.items():
            if run["state"] != "success" and key not in self._users.cancelled:
                yield f"{key} ended as {run['state']}"
            for instance, entries in self._by_run[key].items():
                yield from self._of_instance(key, instance, entries)
            if key not in self._users.cleared_or_cancelled and key[0] in self._users.shapes:
                yield from self._of_order(key)

    def _of_acknowledgements(self):
        users = self._users
        yield from (f"the acknowledged run {key} is lost" for key in users.triggered - self.runs.keys())
        yield from (f"{key} ran, and is not stored" for key in self._by_run.keys() - self.runs.keys())
        for key in users.variables - {one["key"] for one in self._all("/variables", "variables")}:
            yield f"the acknowledged variable {key} is lost"
        for key, task_id, asked_at in users.clears:
            entries = [
                one for (name, _), some in self._by_run[key].items() if name == task_id for one in some
            ]
            if not any(one["what"] == "done" and one["at"] > asked_at for one in entries):
                yield f"the acknowledged clear of {task_id} in {key} is lost"
        for key, is_acknowledged in users.cancelled.items():
            if is_acknowledged and self.runs[key]["state"] != "failed":
                yield f"the acknowledged cancelling of {key} is lost"

    def _of_outcomes(self):
        """Checks that no try had two outcomes in the event log, and that no instance is left unfinished."""
        reported = Counter(
            (one["dag_id"], one["run_id"], one["task_id"], one["map_index"], one["try_number"])
            for one in self._all("/eventLogs", "event_logs")
            if one["event"] in ("success", "failed", "up_for_retry")
        )
        yield from (f"the try {key} had {count} outcomes" for key, count in reported.items() if count > 1)
        for one in self._all("/dags/~/dagRuns/~/taskInstances", "task_instances"):
            if one["state"] not in ("success", "failed", "skipped"):
                yield f"{one['task_id']} in the ended run {one['dag_run_id']} is left {one['state']}"

    def _of_moves(self):
        """Checks each stored change of a task instance's state against the table of transitions."""
        by_people = {(was, state) for cause, was, state in TASK_MOVES if cause is Cause.PERSON}
        by_others = {(was, state) for cause, was, state in TASK_MOVES if cause is not Cause.PERSON}
        # One write may take an instance through no state and `scheduled`.
        from_none = {state for was, state in by_others if was is None} | {"queued", "running"}
        by_others |= set(itertools.product({None, "scheduled", *WAITING}, from_none))
        moves = self._server.sql(
            """
            SELECT * FROM (
                SELECT run_id, task_id, actor, state, lag(state) OVER own AS was, row_number() OVER own AS place
                FROM event WHERE type = 'task' WINDOW own AS (PARTITION BY run, task_id, map_index ORDER BY id)
            ) moves WHERE place > 1
            """
        )
        for move in moves:
            if (move["was"], move["state"]) not in (by_others if move["actor"] == "scheduler" else by_people):
                yield f"a move is not in the table: {dict(move)}"

    def _of_schedules(self):
        ticking = [run for run in self.runs.values() if run["dag_id"] == "ticking"]
        dates = sorted(datetime.fromisoformat(run["logical_date"]) for run in ticking)
        if len(dates) < 2:
            yield f"the schedule made {len(dates)} runs"
        for earlier, later in itertools.pairwise(dates):
            if later - earlier != timedelta(seconds=TICK_SECONDS):
                yield f"after the tick {earlier} came {later}"
        events = self._all("/assets/events", "asset_events")
        if sorted(one["source_run_id"] for one in events) != sorted(run["dag_run_id"] for run in ticking):
            yield f"{len(ticking)} ticks made {len(events)} asset events"
        yield from (f"no one run took {one}" for one in events if len(one["created_dagruns"]) != 1)

    def _of_instance(self, key, instance, entries):
        starts = [entry for entry in entries if entry["what"] == "began"]
        if len({start["try"] for start in starts}) < len(starts):
            yield f"a try of {instance} in {key} began twice"
        if key in self._users.cleared_or_cancelled:
            return
        path = f"{run_path(*key)}/taskInstances/{instance[0]}/{instance[1]}/tries"
        stored = {one["try_number"]: one for one in self._server.get(path)["task_instances"]}
        reported = {entry["try"]: entry["what"] for entry in entries}
        if [one["state"] for one in stored.values()] != ["failed"] * (len(stored) - 1) + ["success"]:
            yield f"{instance} in {key} did not end at its one success"
        elif reported.get(max(stored)) != "done" or max(reported) != max(stored):
            yield f"the success of {instance} in {key} is not the journal's last word"
        for number in stored.keys() - reported.keys():  # retries would hide a runner that cannot start tasks
            if not re.search(f"{KILLED}|{LEASE_ENDED}", reason := stored[number]["reason"] or ""):
                yield f"try {number} of {instance} in {key} never began, and ended so: {reason}"
        for start in starts:
            result = stored.get(start["try"], {})
            if (
                result.get("state") != "success"
                and reported[start["try"]] != "failed"
                and not self._was_killed(start)
            ):
                if self._deployment.has_leases and re.search(LEASE_ENDED, result.get("reason") or ""):
                    continue
                yield f"nobody killed {start}, but it ended so: {result.get('reason')}"

    def _was_killed(self, start):
        """Only a killed process may fail a try. A fault of a server, of Postgres or of the clock may not."""
        return any(
            pid == start["pid"] or (pid is None and -1 < at - start["at"] < NEAR_SECONDS)
            for at, pid in self._deployment.kills
        )

    def _of_order(self, key):
        def times(task_id, what):
            found = [some for (name, _), some in self._by_run[key].items() if name == task_id]
            return [[one["at"] for one in some if one["what"] == what] for some in found]

        for task_id, (upstream, width) in self._users.shapes[key[0]].items():
            if sum(map(bool, times(task_id, "done"))) != width:
                yield f"not every instance of {task_id} in {key} was done"
                continue
            began = min(itertools.chain(*times(task_id, "began")))
            if any(at > began for other in upstream for at in itertools.chain(*times(other, "done"))):
                yield f"{task_id} in {key} began before its upstream was done"
