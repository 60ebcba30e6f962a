"""The DAGs in dags/ do what their descriptions say."""

import shutil
from pathlib import Path

import pytest

from tests.support.server import until


@pytest.fixture(scope="module")
def examples(shared):
    shutil.copytree(Path(__file__).parents[2] / "dags", shared.dags, dirs_exist_ok=True)
    until(lambda: shared.get("/dags")["total_entries"] == len(list(shared.dags.glob("*.py"))))
    return shared


def test_hello_keeps_a_name_out_of_the_shell(examples):
    assert examples.run("hello", conf={"name": "$(echo you)"}) == "success"
    assert examples.xcom("hello", "shout") == "HELLO, $(ECHO YOU)!"


def test_flaky_recovers_on_its_third_try(examples):
    assert examples.run("flaky") == "success"
    assert examples.instances("flaky")["download"]["try_number"] == 3
    assert "ConnectionError: the server is busy" in examples.log("flaky", "download", try_number=2)


def test_checkout_gives_a_receipt_and_does_not_retry_a_declined_card(examples):
    assert examples.run("checkout", conf={"cents": 1205}) == "success"
    assert examples.xcom("checkout", "receipt") == {"paid": "$12.05"}
    assert examples.run("checkout", "declined", conf={"card": "0000"}) == "failed"
    assert examples.tries("checkout", "declined") == {"charge": 1, "receipt": 0}


def test_daily_sales_starts_paused_and_can_be_backfilled(examples):
    assert examples.dag("daily_sales")["is_paused"]
    examples.call(
        "POST", "/backfills", {"dag_id": "daily_sales", "from_date": "2024-03-01", "to_date": "2024-03-03"}
    )
    runs = examples.finish_runs("daily_sales", 3)
    assert [run["state"] for run in runs] == ["success"] * 3
    assert "2024-03-03: " in examples.log("daily_sales", "report", runs[-1]["dag_run_id"])
