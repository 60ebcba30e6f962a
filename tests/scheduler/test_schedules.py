"""Scheduled runs, on a server whose clock starts at a chosen time."""

import signal
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.server import run_path, until

AIRFLOW2 = "from airflow import DAG\nfrom airflow.operators.dummy import DummyOperator as EmptyOperator\n"
AIRFLOW3 = (
    "from airflow.sdk import DAG\nfrom airflow.providers.standard.operators.empty import EmptyOperator\n"
)
ON = "is_paused_upon_creation=False"


def ticking(arguments, dag_id="d"):
    return f'with DAG("{dag_id}", {arguments}): EmptyOperator(task_id="t")'


def dates(runs, key="logical_date"):
    return [run[key][5:16] for run in runs]


def settled(server, dag_id, next_run_after):
    """The DAG's runs, once its schedule waits for this time and they have all ended."""
    until(
        lambda: (server.dag(dag_id)["next_dagrun_run_after"] or "-").startswith(next_run_after),
        next_run_after,
    )
    until(lambda: all(run["end_date"] for run in server.runs(dag_id)))
    return server.runs(dag_id)


def dropped(server, dag_id="d"):
    ranges = server.get(f"/dags/{dag_id}/droppedTicks")["dropped_ticks"]
    return [(ticks["first"][5:16], ticks["last"][5:16], ticks["reason"]) for ticks in ranges]


def restart(server, clock):
    server.stop(signal.SIGKILL)
    server.start(clock=clock)


def test_catching_up_makes_a_run_for_each_interval_that_has_ended(server):
    server.start(clock="2020-08-13T20:00Z")
    source = ticking('schedule_interval="0 2 * * *", start_date=datetime(2020, 8, 10, 2), catchup=True')
    assert server.define("d", source, AIRFLOW2)["is_paused"]
    schedule = server.get("/dags/d/schedule")
    assert (schedule["runs_due"], schedule["next_tick"]["starts_at"]) == (3, "2020-08-14T02:00:00Z")
    server.set_paused("d", False)
    runs = settled(server, "d", "2020-08-14T02:00")
    assert [run["dag_run_id"] for run in runs] == [
        f"scheduled__2020-08-{d}T02:00:00+00:00" for d in (10, 11, 12)
    ]
    assert dates(runs, "data_interval_end") == ["08-11T02:00", "08-12T02:00", "08-13T02:00"]


def test_the_clock_fires_each_tick_and_never_early(shared):
    shared.define("live", ticking(f'schedule="* * * * * *", start_date=datetime(2024, 1, 1), {ON}', "live"))
    until(lambda: len(shared.runs("live")) >= 3)
    shared.set_paused("live", True)
    for run in filter(lambda run: run["start_date"], shared.runs("live")):
        assert datetime.fromisoformat(run["start_date"]) >= datetime.fromisoformat(run["data_interval_end"])


def test_use_job_schedule_false_leaves_only_triggers(server):
    server.start(AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE="False")
    server.define("d", ticking(f'schedule="@daily", start_date=datetime(2024, 1, 1), catchup=True, {ON}'))
    assert server.run("d") == "success"
    assert [run["run_type"] for run in settled(server, "d", "2024-01-02")] == ["manual"]


def test_one_file_gives_each_dialect_its_own_dates(server):
    server.start(clock="2026-03-11T10:20Z")
    for dialect in ("airflow2", "airflow3"):
        arguments = (
            f'dialect="{dialect}", schedule="0 6 * * *", start_date=datetime(2026, 3, 1), catchup=False, {ON}'
        )
        server.define(dialect, ticking(arguments, dialect))
    (two,), (three,) = (settled(server, dag_id, "2026-03-12T06") for dag_id in ("airflow2", "airflow3"))
    assert dates([two], "data_interval_start") + dates([two], "data_interval_end") == [
        "03-10T06:00",
        "03-11T06:00",
    ]
    assert dates([three], "data_interval_start") + dates([three], "data_interval_end") == ["03-11T06:00"] * 2
    assert (two["dag_run_id"], three["dag_run_id"]) == tuple(
        f"scheduled__2026-03-{d}T06:00:00+00:00" for d in (10, 11)
    )


def test_a_dag_that_reads_an_interval_of_zero_width_is_warned(shared):
    source = """
    from airflow.providers.standard.operators.bash import BashOperator
    with DAG("{0}", schedule="@daily", dialect="{0}", start_date=datetime(2024, 1, 1)):
        BashOperator(task_id="t", bash_command="load {{{{ data_interval_start }}}} {{{{ data_interval_end }}}}")
    """
    assert "zero width" in str(shared.define("airflow3", source.format("airflow3"), AIRFLOW3)["warnings"])
    assert shared.define("airflow2", source.format("airflow2"), AIRFLOW3)["warnings"] == []


def test_the_next_runs_show_when_each_starts_apart_from_what_it_covers(server):
    server.start(clock="2026-04-02T13:00Z")
    server.define("d", ticking('schedule="0 12 * * 0-5", start_date=datetime(2026, 4, 3)'))
    friday = server.get("/dags/d/schedule?count=3")["next_runs"][0]
    assert [friday[key][5:16] for key in ("covers_from", "covers_to", "starts_at")] == [
        "04-03T12:00",
        "04-05T12:00",
        "04-05T12:00",
    ]
    server.define("d", ticking('schedule="0 0 13 * 5", start_date=datetime(2026, 4, 1)'))
    schedule = server.get("/dags/d/schedule")
    assert [run["logical_date"][8:10] for run in schedule["next_runs"]] == ["03", "10", "13", "17", "24"]
    assert "13th" in schedule["description"] and "Friday" in schedule["description"]


def test_a_late_server_loses_no_tick_and_records_those_that_it_drops(server):
    server.start(clock="2026-03-01T09:59:00Z")
    server.define("d", ticking(f'schedule="@hourly", start_date=datetime(2026, 3, 1, 9, 30), {ON}'), AIRFLOW3)
    assert settled(server, "d", "2026-03-01T10") == []
    restart(server, "2026-03-01T10:00:30Z")
    assert dates(settled(server, "d", "2026-03-01T11")) == ["03-01T10:00"] and not dropped(server)
    restart(server, "2026-03-01T13:10Z")
    assert dates(settled(server, "d", "2026-03-01T14")) == ["03-01T10:00", "03-01T13:00"]
    assert dropped(server) == [("03-01T11:00", "03-01T12:00", "catch-up is off")]


def test_unpausing_starts_what_the_preview_said_or_waits_for_the_next_tick(server):
    server.start(clock="2026-03-01T03:00Z")
    for dag_id in ("eager", "patient"):
        timetable = 'MultipleCronTriggerTimetable("0 1 * * *", "0 2 * * *", timezone="UTC")'
        imports = AIRFLOW3 + "from airflow.sdk import MultipleCronTriggerTimetable\n"
        server.define(
            dag_id, ticking(f"schedule={timetable}, start_date=datetime(2026, 3, 1), {ON}", dag_id), imports
        )
        assert len(settled(server, dag_id, "2026-03-02T01")) == 1
        server.set_paused(dag_id, True)
    restart(server, "2026-03-03T01:30Z")
    preview = server.get("/dags/eager/schedule")
    assert preview["runs_due"] == preview["runs_at_once"] == 1
    server.set_paused("eager", False)
    server.set_paused("patient", False, wait_for_next_tick=True)
    _, stale = settled(server, "eager", "2026-03-03T02")
    assert stale["dag_run_id"] == preview["next_runs"][0]["dag_run_id"]
    until(lambda: dropped(server, "patient"))
    assert len(settled(server, "patient", "2026-03-03T02")) == 1
    assert dropped(server, "patient")[0][:2] == ("03-02T01:00", "03-03T01:00")


def test_a_manual_run_does_not_take_a_ticks_place(server):
    server.start(clock="2026-07-15T00:00Z")
    server.define("d", ticking(f'schedule="@monthly", start_date=datetime(2026, 7, 1), {ON}'))
    assert server.run("d", logical_date="2026-07-01T00:00:00Z") == "success"
    server.call("POST", "/dags/d/dagRuns", {"logical_date": "2026-07-01"}, status=409)
    restart(server, "2026-08-01T00:01Z")
    runs = settled(server, "d", "2026-09-01")
    assert dates(runs) == ["07-01T00:00"] * 2 and dates(runs, "data_interval_end") == [
        "07-01T00:00",
        "08-01T00:00",
    ]


@pytest.mark.parametrize("catchup", [True, False])
def test_a_changed_schedule_moves_on_and_says_what_it_left_out(server, catchup):
    rest = f"start_date=datetime(2026, 3, 1, 8), catchup={catchup}, {ON}"
    server.start(clock="2026-03-01T10:30Z").define("d", ticking(f'schedule="@hourly", {rest}'))
    before = settled(server, "d", "2026-03-01T11")
    server.define("d", ticking(f'schedule="@daily", {rest}'))
    restart(server, "2026-03-03T00:30Z")
    assert dates(settled(server, "d", "2026-03-04")) == [*dates(before), "03-02T00:00"]
    assert ("03-01T10:00", "03-02T00:00") in [ticks[:2] for ticks in dropped(server)]


def test_no_run_precedes_a_start_date_that_was_moved_later(server):
    rest = f'schedule="@daily", catchup=True, {ON}'
    server.start(clock="2026-03-03T01:00Z").define("d", ticking(f"start_date=datetime(2026, 3, 1), {rest}"))
    settled(server, "d", "2026-03-04")
    server.set_paused("d", True)
    restart(server, "2026-03-10T01:00Z")
    server.define("d", ticking(f"start_date=datetime(2026, 3, 8), {rest}"))
    server.set_paused("d", False)
    assert [date[3:5] for date in dates(settled(server, "d", "2026-03-11"))] == ["01", "02", "08", "09"]
    assert dropped(server) == [("03-03T00:00", "03-07T00:00", "the start date was moved later")]


def test_a_moving_start_date_gives_one_warning_and_one_version_under_any_hash_seed(server):
    source = """
    with DAG("d", schedule="@daily", start_date=datetime.now() - timedelta(days=2), tags={"a", "b", "c"},
             params={"since": str(datetime.now())}, doc_md=f"Made at {datetime.now()}"):
        EmptyOperator(task_id="first") >> [PythonOperator(task_id=t, python_callable=lambda: 1) for t in set("uvwxyz")]
    """
    server.start().define("d", source)
    for seed in "123":
        parsed = server.dag("d")["last_parsed_time"]
        server.kill_everything()
        server.start(PYTHONHASHSEED=seed)
        until(lambda parsed=parsed: server.dag("d")["last_parsed_time"] != parsed)
    (warning,) = server.dag("d")["warnings"]
    assert "start_date changes" in warning and len(server.sql("SELECT FROM dag_version")) == 1


CUSTOM = """
from airflow.timetables.base import DagRunInfo, DataInterval, Timetable
class Mine(Timetable):
    def infer_manual_data_interval(self, *, run_after):
        return DataInterval(run_after - timedelta(hours=5), run_after)
    def next_dagrun_info(self, *, last_automated_data_interval, restriction):
        {body}
        start = last_automated_data_interval.end if last_automated_data_interval else restriction.earliest
        return DagRunInfo.interval(start, start + timedelta(days=2))
with DAG("{dag_id}", schedule=Mine(), start_date=datetime(2026, 3, 1), catchup=True, is_paused_upon_creation=False):
    EmptyOperator(task_id="t")
"""


def test_a_users_timetable_runs_elsewhere_and_its_faults_stay_on_its_dag(server):
    server.start(clock="2026-03-06T00:00Z")
    bodies = {
        "loops": "while True: pass",
        "raises": "raise KeyError('holiday')",
        "sound": "note(os.getpid())",
    }
    for dag_id, body in bodies.items():
        server.define(dag_id, CUSTOM.format(dag_id=dag_id, body=body), AIRFLOW2)
    assert dates(settled(server, "sound", "2026-03-07")) == ["03-01T00:00", "03-03T00:00"]
    assert str(server.process.pid) not in server.journal()
    assert dates([server.trigger("sound", logical_date="2026-03-05T12:00Z")], "data_interval_start") == [
        "03-05T07:00"
    ]
    assert "holiday" in until(lambda: server.dag("raises")["schedule_error"])
    assert "holiday" in server.call("GET", "/dags/raises/schedule", status=409)["detail"]
    assert "did not finish" in until(lambda: server.dag("loops")["schedule_error"])
    assert server.import_errors().keys() == {"loops.py", "raises.py"}

    server.define("raises", CUSTOM.format(dag_id="raises", body="pass"), AIRFLOW2)
    assert len(settled(server, "raises", "2026-03-07")) == 2 and "raises.py" not in server.import_errors()


def test_catching_up_from_1970_makes_few_runs_at_a_time_and_holds_up_no_other_dag(server):
    source = f"""
    with DAG("ancient", schedule="* * * * *", start_date=datetime(1970, 1, 1), catchup=True, {ON}):
        PythonOperator(task_id="a", python_callable=list) >> PythonOperator(task_id="b", python_callable=list)
    """
    server.start("--parallelism=2").define("ancient", source)
    server.define("other", 'with DAG("other"): PythonOperator(task_id="t", python_callable=list)')
    assert server.run("other") == "success"
    assert server.get("/dags/ancient/dagRuns?state=queued&state=running")["total_entries"] <= 16
    assert server.get("/dags/ancient/schedule")["more_runs_due"]


def test_once_runs_once_and_continuous_again_and_again(shared):
    shared.define("once", ticking(f'schedule="@once", start_date=datetime(2024, 1, 1), {ON}', "once"))
    source = f"""
    with DAG("again", schedule="@continuous", max_active_runs=1, start_date=datetime(2024, 1, 1), {ON}):
        PythonOperator(task_id="t", python_callable=list)
    """
    shared.define("again", source)
    until(lambda: len(shared.runs("again")) > 3)
    shared.set_paused("again", True)
    assert dates(shared.finish_runs("once", 1)) == ["01-01T00:00"]


def test_only_the_latest_run_passes_latest_only(shared):
    source = f"""
    from slipstream import LatestOnlyOperator
    with DAG("latest", schedule="@daily", start_date=datetime.combine(datetime.utcnow().date(), datetime.min.time())
             - timedelta(days=2), catchup=True, {ON}):
        LatestOnlyOperator(task_id="latest") >> EmptyOperator(task_id="publish")
    """
    shared.define("latest", source)
    runs = shared.finish_runs("latest", 2)
    assert [shared.states("latest", run["dag_run_id"])["publish"] for run in runs[:2]] == [
        "skipped",
        "success",
    ]


def test_a_dag_is_paused_after_too_many_failed_runs(shared):
    source = f"""
    with DAG("failing", schedule="@daily", start_date=datetime(2024, 1, 1), catchup=True, max_active_runs=1,
             max_consecutive_failed_dag_runs=2, {ON}):
        BashOperator(task_id="t", bash_command="test {{{{ ds }}}} = 2024-01-02")
    """
    shared.define("failing", source)
    assert "2 runs failed" in until(lambda: shared.dag("failing")["pause_reason"])
    assert [run["state"] for run in shared.runs("failing")] == ["failed", "success", "failed", "failed"]


def test_a_run_dated_in_the_future_waits_for_its_date(shared):
    shared.define("future", ticking("schedule=None", "future"))
    date = datetime.now(UTC) + timedelta(seconds=1)
    assert shared.run("future", logical_date=date.isoformat()) == "success"
    assert datetime.fromisoformat(shared.get(run_path("future", "r"))["start_date"]) >= date
