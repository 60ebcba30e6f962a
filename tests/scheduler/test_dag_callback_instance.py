"""Which task instance a DAG's callback gets as `ti`."""

import pytest

from tests.support.server import until

SOURCE = """
    from slipstream import DAG, task

    def tell(context):
        ti = context.get("ti")
        seen = ti and (ti.task_id, ti.map_index, str(ti.state), ti.try_number, context["task"].task_id)
        note(f"NAME {seen}")

    callbacks = {"on_success_callback": tell, "on_failure_callback": tell}
    with DAG("NAME", schedule=None, dialect="DIALECT", dagrun_timeout=TIMEOUT, **callbacks):
        @task(retries=1, retry_delay=timedelta(0))
        def each(n):
            if n == 1:
                BODY

        @task
        def first():
            pass

        # `first` is the last to be defined.
        each.expand(n=[1]) << first()
"""


@pytest.mark.parametrize(
    ("dialect", "ending", "expected"),
    [
        ("airflow3", "success", ("each", 0, "success", 1, "each")),
        ("airflow3", "failure", ("each", 0, "failed", 2, "each")),
        ("airflow3", "timeout", ("each", 0, "skipped", 1, "each")),
        ("airflow2", "failure", ("first", -1, "success", 1, "first")),
    ],
)
def test_it_is_the_cause_in_airflow3_and_the_last_task_in_airflow2(shared, dialect, ending, expected):
    name = f"{dialect}_{ending}"
    body = {"success": "pass", "failure": "raise ValueError", "timeout": "gate('never')"}[ending]
    timeout = "timedelta(seconds=3)" if ending == "timeout" else "None"
    source = SOURCE.replace("NAME", name).replace("DIALECT", dialect).replace("BODY", body)
    shared.define(name, source.replace("TIMEOUT", timeout), "")
    shared.run(name)
    told = until(lambda: [line for line in shared.journal() if line.startswith(name)])
    assert told == [f"{name} {expected}"]
