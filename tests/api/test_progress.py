"""A DAG's structure, and a run's progress and timeline."""

import pytest

from tests.support.server import NATIVE, run_path, until

RUN = run_path("waits", "r")


@pytest.fixture(scope="module")
def waiting(shared):
    source = """
        with DAG("waits", schedule=None):
            with TaskGroup("outer"):
                with TaskGroup("inner"):
                    done = EmptyOperator(task_id="done")
                wait = FileSensor(task_id="wait", filepath="/no/such/file", mode="reschedule")
            done >> wait >> EmptyOperator(task_id="after")
    """
    imports = "from airflow.sdk import TaskGroup\nfrom airflow.sensors.filesystem import FileSensor\n"
    shared.define("waits", source, NATIVE + imports)
    shared.trigger("waits")
    until(lambda: shared.states("waits")["outer.wait"] == "up_for_reschedule")
    return shared


def test_the_structure_names_tasks_within_their_groups(waiting):
    structure = waiting.get("/dags/waits/structure?version_number=1")
    assert [(task["name"], task["group_id"], task["downstream"]) for task in structure["tasks"]] == [
        ("done", "outer.inner", ["outer.wait"]),
        ("wait", "outer", ["after"]),
        ("after", None, []),
    ]
    assert {group["name"]: group["parent"] for group in structure["groups"]} == {
        "outer": None,
        "inner": "outer",
    }


def test_a_group_has_no_end_until_all_within_it_have(waiting):
    groups = {group["id"]: group for group in waiting.get(RUN + "/progress")["groups"]}
    assert groups["outer"]["counts"] == {"success": 1, "up_for_reschedule": 1}
    assert (groups["outer"]["state"], groups["outer"]["end_date"]) == ("up_for_reschedule", None)
    assert groups["outer.inner"]["end_date"]


def test_a_try_that_waits_is_not_over(waiting):
    instances = waiting.get(RUN + "/timeline")["task_instances"]
    assert [[(one["state"], one["end"] is None) for one in instance["tries"]] for instance in instances] == [
        [("success", False)],
        [("up_for_reschedule", True)],
        [],
    ]


def test_a_timeline_counts_what_its_limit_leaves_out(waiting):
    page = waiting.get(RUN + "/timeline?search=OUTER&limit=1")
    assert [instance["task_id"] for instance in page["task_instances"]] == ["outer.inner.done"]
    assert page["total_entries"] == 2
    assert waiting.get(RUN + "/timeline?search=%25") == {"task_instances": [], "total_entries": 0}


@pytest.mark.parametrize(
    "path",
    [
        "none/structure",
        "waits/structure?version_number=9",
        "waits/dagRuns/x/progress",
        "waits/dagRuns/x/timeline",
    ],
)
def test_what_does_not_exist_is_not_found(waiting, path):
    waiting.call("GET", f"/dags/{path}", status=404)
