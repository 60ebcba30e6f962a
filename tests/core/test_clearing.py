"""What a clear, a mark, a cancel and a timeout each do to the instances of a run."""

import pytest

from slipstream.common.errors import ConflictError
from slipstream.core.dag.graph import Graph
from slipstream.core.dag.mapping import Expansion
from slipstream.core.scheduling.clearing import Clearing, clear_instances, mark_instances
from slipstream.core.scheduling.edits import InstanceRow, RunRow, Selection
from slipstream.core.scheduling.run_endings import fail_fast, mark_run, time_out
from slipstream.core.states import RunState, TaskState
from tests.core.engine_kit import NOON, name_of, task

CHAIN = [task("extract", "load"), task("load", "report", retries=2), task("report")]
BRANCHES = [task("a1", "a2"), task("a2", "join"), task("b1", "b2"), task("b2", "join"), task("join")]
GUARDED = [
    task("create", "drop", "use", role="setup"),
    task("use", "drop"),
    task("drop", role="teardown"),
]


class StoredRun:
    """A run as actions read it. Each edit is stored in it, and returns the new state of what it changed."""

    def __init__(self, tasks, state, **states):
        """A list gives the states of a mapped task."""
        self.graph = Graph(tuple(tasks))
        self.run = RunRow(1, "dag", "r", "manual", state, 0, 1, NOON, NOON, None)
        self.instances = []
        for task_id, given in states.items():
            for index, own in enumerate(given) if isinstance(given, list) else [(-1, given)]:
                attempt = "live" if own in ("queued", "running") else None
                tries = int(own not in (None, "upstream_failed"))
                facts = (own, attempt, False, tries, False, None, None)
                self.instances.append(InstanceRow(len(self.instances), 1, task_id, index, *facts))

    def store(self, edit):
        self.edit = edit
        if edit is None:
            return None
        self.run = self.run._replace(state=edit.state or self.run.state)
        changed = {}
        for change in edit.instances:
            row = self.instances[change.instance]
            self.instances[row.key] = row._replace(
                state=change.state, attempt=None, cut_short=change.cut_short, is_overruled=not change.is_clear
            )
            changed[name_of(row.task_id, row.map_index)] = change.state
        return changed

    def clear(self, *task_ids, how=None, **reach):
        selection = Selection(dag_id="dag", task_ids=task_ids or None, **reach)
        picked = selection.pick(self.graph, with_setups_and_teardowns=True)
        return self.store(clear_instances(self.run, self.instances, self.graph, picked, how or Clearing()))

    def mark(self, task_id, state):
        selection = Selection(dag_id="dag", task_ids=[task_id])
        return self.store(mark_instances(self.run, self.instances, self.graph, selection, TaskState(state)))

    def mark_run(self, state):
        return self.store(mark_run(self.run, self.instances, self.graph, RunState(state)))

    def cancel(self):
        return self.mark_run("failed")

    def time_out(self):
        return self.store(time_out(self.run, self.instances, has_failure_callback=True))


def failed_at_load(tasks=CHAIN):
    return StoredRun(tasks, "failed", extract="success", load="failed", report="upstream_failed")


def loading(state="running"):
    return StoredRun(CHAIN, "running", extract="success", load=state, report=None)


@pytest.mark.parametrize(
    ("task_ids", "more", "cleared"),
    [
        ([], {}, ["extract", "load", "report"]),
        ([], {"how": Clearing(only_failed=True)}, ["load", "report"]),
        (["load"], {}, ["load"]),
        (["load"], {"upstream": True}, ["extract", "load"]),
        (["load"], {"downstream": True}, ["load", "report"]),
        (["load"], {"upstream": True, "how": Clearing(only_failed=True)}, ["load"]),
    ],
)
def test_a_clear_takes_what_it_selects_and_queues_the_run(task_ids, more, cleared):
    stored = failed_at_load()
    assert stored.clear(*task_ids, **more) == dict.fromkeys(cleared)
    assert stored.run.state == "queued"


@pytest.mark.parametrize("how", [Clearing(only_failed=True), Clearing(only_running=True)])
def test_a_clear_that_matches_nothing_leaves_the_run_alone(how):
    assert failed_at_load().clear("extract", how=how) is None


def test_a_clear_grants_the_retries_anew():
    stored = failed_at_load()
    stored.clear()
    assert [change.max_tries for change in stored.edit.instances] == [1, 3, 0]


def test_a_running_task_restarts_unless_the_clear_refuses_that():
    stored = loading()
    with pytest.raises(ConflictError, match="load is running in r"):
        stored.clear(how=Clearing(refuse_running=True))
    assert stored.clear(how=Clearing(only_running=True)) == {"load": "restarting"}
    assert stored.run.state == "running"


def test_a_clear_on_newer_code_adds_and_removes_tasks():
    stored = failed_at_load([task("extract", "load"), task("load", "publish"), task("publish", retries=4)])
    assert stored.clear("load") == {"load": None, "report": "removed"}
    assert stored.edit.added == {"publish": 4}


def test_clearing_an_index_of_a_mapped_group_follows_only_that_index():
    group = {"expansion": Expansion("group", 2, of_group=True)}
    tasks = [task("first", "second", **group), task("second", "total", **group), task("total")]
    stored = StoredRun(tasks, "success", first=["success"] * 2, second=["success"] * 2, total="success")
    cleared = stored.clear("first", indexes={"first": {1}}, downstream=True)
    assert list(cleared) == ["first[1]", "second[1]", "total"]


@pytest.mark.parametrize(
    ("state", "changed"),
    [
        ("success", {"load": "success", "report": None}),
        ("skipped", {"load": "skipped", "report": None}),
        ("failed", None),
    ],
)
def test_a_mark_frees_what_the_failure_had_stopped(state, changed):
    stored = failed_at_load()
    assert stored.mark("load", state) == changed
    assert stored.run.state == ("queued" if changed else "failed")


def test_marking_a_task_as_failed_clears_nothing():
    assert failed_at_load().mark("extract", "failed") == {"extract": "failed"}


def test_marking_a_run_as_a_success_marks_its_tasks_and_as_queued_does_not():
    assert failed_at_load().mark_run("success") == {"load": "success", "report": "success"}
    assert failed_at_load().mark_run("queued") == {}
    assert loading().mark_run("queued") is None


@pytest.mark.parametrize(
    ("ending", "was", "becomes"),
    [
        (StoredRun.cancel, "running", "failed"),
        (StoredRun.cancel, "queued", "skipped"),
        (StoredRun.cancel, "up_for_retry", "skipped"),
        (StoredRun.time_out, "running", "skipped"),
    ],
)
def test_an_ending_cuts_short_what_had_not_finished(ending, was, becomes):
    stored = loading(was)
    assert ending(stored) == {"load": becomes, "report": "skipped"}
    assert [row.cut_short for row in stored.instances] == [False, True, True]
    assert stored.run.state == "failed"
    assert stored.edit.failure_callback == ("timed_out" if ending is StoredRun.time_out else None)


@pytest.mark.parametrize("ending", [StoredRun.cancel, StoredRun.time_out])
def test_a_clear_counts_what_it_leaves_cut_short_and_can_take_that_too(ending):
    stored = StoredRun(BRANCHES, "running", a1="running", a2=None, b1="running", b2=None, join=None)
    ending(stored)
    assert list(stored.clear("a1", downstream=True, how=Clearing(only_failed=True))) == ["a1", "a2", "join"]
    assert stored.edit.left_cut_short == 2
    assert list(stored.clear("b1", how=Clearing(only_failed=True, with_cut_short=True))) == ["b1", "b2"]
    assert stored.edit.left_cut_short == 0


def test_a_cancel_and_fail_fast_leave_the_teardown_to_run():
    cancelled, failing = (
        StoredRun(GUARDED, "running", create="success", use="running", drop=None) for _ in range(2)
    )
    assert cancelled.cancel() == {"use": "failed"}
    assert (cancelled.run.state, cancelled.edit.ends_as) == ("running", "failed")
    assert failing.store(fail_fast(failing.run, failing.instances, failing.graph)) == {"use": "failed"}
    assert failing.run.state == "running"


def test_a_task_is_cleared_with_the_setup_that_its_teardown_undid():
    stored = StoredRun(GUARDED, "failed", create="success", use="failed", drop="success")
    assert list(stored.clear(how=Clearing(only_failed=True))) == ["create", "use", "drop"]
