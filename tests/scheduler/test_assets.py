"""Assets through a real server."""

import json
import signal

from tests.support.server import until

AIRFLOW3 = "from airflow.sdk import DAG, Asset, AssetAlias, AssetWatcher, Metadata, asset, task\n"
AIRFLOW2 = (
    "from airflow import DAG\n"
    "from airflow.datasets import Dataset, DatasetAlias\n"
    "from airflow.decorators import task\n"
)


def only_result(server, dag_id, task_id):
    (run,) = server.finish_runs(dag_id, 1)
    assert run["state"] == "success", server.log(dag_id, task_id, run["dag_run_id"])
    return server.xcom(dag_id, task_id, run["dag_run_id"])


def test_each_event_reaches_a_busy_consumer_once_across_a_crash(server):
    server.start("--parallelism=6").define(
        "consumer",
        """
        rows = Asset("rows")

        with DAG("producer"):
            @task(outlets=[rows], max_active_tis_per_dag=4)  # leaves a slot for the consumer
            def write(number):
                gate("all" if number >= 25 else "half" if number else "first")
                yield Metadata(rows, {"number": number})
            write.expand(number=list(range(50)))

        with DAG("consumer", schedule=rows, max_active_runs=1):
            @task
            def read(triggering_asset_events=None):
                note("reading")
                gate("read")
                return [event.extra["number"] for event in triggering_asset_events[rows]]
            read()
        """,
        AIRFLOW3,
    )
    server.trigger("producer")
    server.open_gate("first")
    until(server.journal, "a busy consumer")
    server.open_gate("half")
    done = "SELECT FROM task_instance WHERE task_id = 'write' AND state = 'success'"
    until(lambda: len(server.sql(done)) >= 15, "some events")
    server.open_gate("all")
    server.stop(signal.SIGKILL)
    server.start("--parallelism=6")
    server.open_gate("read")
    assert server.finish("producer") == "success"

    def consumed():
        runs = server.finish_runs("consumer", 2)
        numbers = [n for run in runs for n in server.xcom("consumer", "read", run["dag_run_id"])]
        return len(numbers) >= 50 and numbers

    assert sorted(until(consumed, "all events")) == list(range(50))


def test_an_event_leads_back_to_its_run_and_task(shared):
    shared.define(
        "traced",
        """
        with DAG("origin", schedule=None, start_date=datetime(2024, 1, 1)):
            @task(outlets=[DatasetAlias("daily")])
            def write(outlet_events=None):
                outlet_events["daily"].add(Dataset("lake://a/b/"), {"rows": 3})
                return "written"
            write()

        with DAG("traced", schedule=[DatasetAlias("daily")], start_date=datetime(2024, 1, 1)):
            @task
            def read(when, triggering_dataset_events=None):
                (event,) = triggering_dataset_events["lake://a/b"]
                ti = event.source_task_instance
                return [when, event.extra, event.source_dag_run.conf, ti.state, ti.xcom_pull("write")]
            read("{{ (triggering_dataset_events.values() | first | first).source_dag_run.run_id }}")
        """,
        AIRFLOW2,
    )
    assert shared.run("origin", "first", conf={"by": "hand"}) == "success"
    assert only_result(shared, "traced", "read") == [
        "first",
        {"rows": 3},
        {"by": "hand"},
        "success",
        "written",
    ]


def test_a_consumer_runs_on_a_table_that_its_producer_spells_with_the_default_port(shared):
    shared.define(
        "reads_table",
        """
        table = Asset("postgresql://db/shop/public/orders")
        with DAG("writes_table"):
            task(lambda: None, task_id="t", outlets=[Asset("postgres://db:5432/shop/public/orders")])()
        with DAG("reads_table", schedule=table):
            @task(inlets=[table])
            def t(triggering_asset_events=None, inlet_events=None):
                return len(triggering_asset_events[table]), len(inlet_events[table])
            t()
        """,
        AIRFLOW3,
    )
    assert shared.run("writes_table") == "success"
    (run,) = shared.finish_runs("reads_table", 1)
    assert shared.xcom("reads_table", "t", run["dag_run_id"]) == [1, 1]


def test_another_files_asset_is_whole_even_before_its_first_event(shared):
    shared.define(
        "owns_far",
        """
        far = Asset("far", "lake://far/away", group="lake", extra={"owner": "mina"})
        with DAG("owns_far"):
            task(lambda: None, task_id="t", outlets=[far])()
        """,
        AIRFLOW3,
    )
    shared.define(
        "names_far",
        """
        @asset(schedule=None)
        def names_far(far):
            return far.uri, far.group, far.extra

        with DAG("updates_far"):
            ref = Asset.ref(name="far")
            @task(inlets=[ref])
            def read(inlet_events=None):
                return [(event.asset.uri, event.asset.extra) for event in inlet_events[ref]]
            task(lambda: None, task_id="write", outlets=[ref])() >> read()
        """,
        AIRFLOW3,
    )
    assert shared.run("names_far") == shared.run("updates_far") == "success"
    assert shared.xcom("names_far", "names_far") == ["lake://far/away", "lake", {"owner": "mina"}]
    assert shared.xcom("updates_far", "read") == [["lake://far/away", {"owner": "mina"}]]


def test_an_inlet_has_all_of_a_long_history(shared):
    shared.define(
        "historian",
        """
        with DAG("historian"):
            @task(inlets=[Asset("busy")])
            def t(inlet_events=None):
                newest = inlet_events[0][-1], inlet_events[0].ascending(False).limit(2)[1]
                return [event.extra["n"] for event in newest], [event.extra["n"] for event in inlet_events[0]]
            t()
        """,
        AIRFLOW3,
    )
    shared.sql(
        """
        WITH made AS (
            INSERT INTO asset_event (name, uri, aliases, keys, extra)
            SELECT 'busy', 'busy', '{}', '{uri:busy}', json_build_object('n', n) FROM generate_series(0, 10001) n
            RETURNING id
        ) INSERT INTO asset_event_key SELECT 'uri:busy', id FROM made
        """
    )
    assert shared.run("historian") == "success"
    assert shared.xcom("historian", "t") == [[10_001, 10_000], list(range(10_002))]


def test_functions_under_asset_form_a_pipeline(shared):
    shared.define(
        "cleaned",
        """
        @asset(schedule=None, uri="lake://shop/raw")
        def raw(self):
            yield Metadata(self, {"rows": 7})

        @asset(schedule=raw)
        def cleaned(context, raw):
            return [raw.uri, context["inlet_events"][raw][-1].extra]
        """,
        AIRFLOW3,
    )
    assert shared.run("raw") == "success"
    assert only_result(shared, "cleaned", "cleaned") == ["lake://shop/raw", {"rows": 7}]


def test_a_watcher_makes_a_run_for_each_event_and_outlasts_its_trigger_and_the_server(server):
    server.start().define(
        "watched",
        """
        import asyncio, json
        from airflow.triggers.base import BaseEventTrigger, TriggerEvent

        class Inbox(BaseEventTrigger):
            def serialize(self):
                return f"{__name__}.Inbox", {}

            async def run(self):
                while not (letters := list(Path(os.environ["SCRATCH"]).glob("letter-*"))):
                    await asyncio.sleep(0.02)
                letters[0].unlink()
                yield TriggerEvent(letters[0].name)

        inbox = Asset("inbox", watchers=[AssetWatcher(name="post", trigger=Inbox())])
        with DAG("watched", schedule=[inbox]):
            @task
            def read(triggering_asset_events=None):
                for event in triggering_asset_events[inbox]:
                    note(json.dumps(event.extra))
            read()
        """,
        AIRFLOW3,
    )
    for number in (1, 2, 3):
        if number == 3:
            server.stop(signal.SIGKILL)
            server.start()
        (server.scratch / f"letter-{number}").touch()
        server.finish_runs("watched", number)
    expected = [{"from_trigger": True, "payload": f"letter-{number}"} for number in (1, 2, 3)]
    assert list(map(json.loads, server.journal())) == expected


def test_the_server_logs_why_a_watcher_failed(server):
    server.start().define(
        "unwatched",
        """
        from airflow.triggers.base import BaseEventTrigger

        class Broken(BaseEventTrigger):
            def serialize(self):
                return f"{__name__}.Broken", {}

            async def run(self):
                yield int("no queue")

        dag = DAG("unwatched", schedule=Asset("queue", watchers=[AssetWatcher("broken", Broken())]))
        """,
        AIRFLOW3,
    )
    until(lambda: "no queue" in server.output.read_text(), "the cause in the log")


def test_a_file_that_names_assets_stays_cacheable(shared):
    shared.write(
        "plain_assets.py",
        """
        from airflow.sdk import DAG, Asset, asset

        @asset(schedule=Asset("s3://bucket/key/?b=1&a=2") | Asset.ref(name="other"))
        def plain_assets():
            pass
        """,
    )
    query = "SELECT program FROM dag JOIN dag_version ON id = version WHERE dag.dag_id = 'plain_assets'"
    (row,) = until(lambda: shared.sql(query))
    assert json.loads(row["program"]).get("plain")
