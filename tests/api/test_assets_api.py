"""The assets API, through Apache's client."""

import random

import pytest
from airflow_client import client as airflow

from tests.support.server import until
from tests.support.streams import Socket

IMPORTS = "from airflow.sdk import DAG, Asset, AssetAlias, Metadata, task\n"


def asset_api(server):
    settings = airflow.Configuration(host=f"http://127.0.0.1:{server.port}", access_token=server.token)
    return airflow.AssetApi(airflow.ApiClient(settings))


@pytest.fixture
def api(shared):
    return asset_api(shared)


def named(api, name, **filters):
    (asset,) = api.get_assets(name_prefix_pattern=name, **filters).assets
    return asset


def post(api, asset, **extra):
    return api.create_asset_event(airflow.CreateAssetEventsBody(asset_id=asset.id, extra=extra))


def status_of(call, *arguments, **options):
    with pytest.raises(airflow.ApiException) as refusal:
        call(*arguments, **options)
    return refusal.value.status


def test_an_asset_is_listed_before_any_event_and_keeps_its_id(shared, api):
    maker = """
        orders = Asset("orders", "s3://shop/orders", group="sales", extra={"owner": "팀"})
        with DAG("maker"):
            task(lambda: 1, task_id="write", outlets=[orders])()
        """
    shared.define("maker", maker, IMPORTS)
    shared.define(
        "a_user",
        """
        with DAG("a_user", schedule=Asset("s3://shop/orders")):
            task(lambda: 1, task_id="read", inlets=[Asset.ref(name="orders")])()
        """,
        IMPORTS,
    )
    asset = named(api, "orders")
    assert (asset.uri, asset.group, asset.extra) == ("s3://shop/orders", "sales", {"owner": "팀"})
    assert [(each.dag_id, each.task_id) for each in asset.producing_tasks] == [("maker", "write")]
    assert [(each.dag_id, each.task_id) for each in asset.consuming_tasks] == [("a_user", "read")]
    assert [each.dag_id for each in asset.scheduled_dags] == ["a_user"]
    assert asset.last_asset_event.id is None and api.get_asset(asset.id) == asset
    assert api.get_assets(dag_ids=["nobody", "a_user"], uri_pattern="shop%ord").assets == [asset]
    assert api.get_assets(dag_ids=["nobody"]).total_entries == 0

    for name in ("maker", "a_user"):
        (shared.dags / f"{name}.py").unlink()
    until(lambda: not api.get_assets(name_pattern="orders").assets)
    assert named(api, "orders", only_active=False).producing_tasks == []
    shared.define("maker", maker.replace("sales", "shop"), IMPORTS)
    assert (named(api, "orders").id, named(api, "orders").group) == (asset.id, "shop")
    assert status_of(api.get_asset, 2**62) == 404


def test_materializing_runs_the_producer_whose_events_lead_to_the_consumers_run(shared, api):
    shared.call("POST", "/variables", {"key": "api_key", "value": "hush-hush-hush"}, 201)
    shared.define(
        "mill",
        """
        flour, daily = Asset("flour"), AssetAlias("daily", group="days")
        with DAG("mill"):
            @task(outlets=[flour, daily])
            def grind(outlet_events=None):
                outlet_events[flour].extra = {"on": datetime(2024, 1, 2).date(), "key": "hush-hush-hush"}
                outlet_events[daily].add(Asset("bran", "s3://b/hush-hush-hush"))
            grind()
        with DAG("bakery", schedule=flour & daily):
            task(lambda: 1, task_id="bake")()
        """,
        IMPORTS,
    )
    flour = named(api, "flour")
    with Socket(shared, "/events?type=asset&state=updated") as socket:
        made = api.materialize_asset(flour.id, airflow.MaterializeAssetBody(dag_run_id="by_hand"))
        assert {socket.read()["subject"] for _ in range(2)} == {"flour", "s3://b/***"}
    assert (made.dag_id, made.dag_run_id) == ("mill", "by_hand")
    (run,) = shared.finish_runs("bakery", 1)

    (event,) = api.get_asset_events(asset_id=flour.id).asset_events
    assert event.extra == {"on": "2024-01-02", "key": "***"}
    assert (event.source_dag_id, event.source_run_id, event.source_task_id) == ("mill", "by_hand", "grind")
    assert [(each.run_id, each.state) for each in event.created_dagruns] == [(run["dag_run_id"], "success")]
    assert api.get_asset(flour.id).last_asset_event.id == event.id
    assert api.get_asset_events(source_dag_id="mill", order_by=["-timestamp"], limit=1).total_entries == 2
    assert api.get_asset_events(name_pattern="flour", timestamp_gt=event.timestamp).total_entries == 0
    upstream = airflow.DagRunApi(api.api_client).get_upstream_asset_events("bakery", run["dag_run_id"])
    told = [(each.name, each.created_dagruns[0].triggering) for each in upstream.asset_events]
    assert told == [("flour", False), ("bran", True)]

    (alias,) = api.get_asset_aliases(name_pattern="daily").asset_aliases
    assert api.get_asset_alias(alias.id) == {"id": alias.id, "name": "daily", "group": "days"}
    assert named(api, "bran").aliases == [alias]
    assert status_of(api.materialize_asset, named(api, "bran").id) == 404
    assert api.materialize_asset(flour.id).dag_id == "mill"
    second = 'with DAG("mill2"):\n    task(lambda: 1, task_id="t", outlets=[Asset("flour")])()'
    shared.define("mill2", second, IMPORTS)
    assert status_of(api.materialize_asset, flour.id) == 409


def test_posted_events_queue_up_and_can_be_taken_out_again(shared, api):
    shared.define(
        "both",
        """
        with DAG("both", schedule=Asset("left") & Asset("right")):
            @task
            def read(triggering_asset_events=None):
                return sorted(e.extra["n"] for events in triggering_asset_events.values() for e in events)
            read()
        """,
        IMPORTS,
    )
    left, right = named(api, "left"), named(api, "right")
    for empty in (
        lambda: api.delete_asset_queued_events(left.id),
        lambda: api.delete_dag_asset_queued_events("both"),
        lambda: api.delete_dag_asset_queued_event("both", left.id),
    ):
        event = post(api, left, n=0)
        (queued,) = api.get_dag_asset_queued_events("both").queued_events
        assert (queued.dag_id, queued.asset_id, queued.created_at) == ("both", left.id, event.timestamp)
        assert api.get_asset_queued_events(left.id).queued_events == [queued]
        assert api.get_dag_asset_queued_event("both", left.id) == queued
        assert status_of(api.delete_asset_queued_events, right.id) == 404
        empty()
        assert status_of(empty) == status_of(api.get_dag_asset_queued_event, "both", left.id) == 404

    post(api, left, n=1)
    kept = post(api, left, n=2)
    assert kept.extra == {"n": 2, "from_rest_api": True} and kept.source_map_index == -1
    api.delete_dag_asset_queued_events("both", before=kept.timestamp.isoformat())
    post(api, right, n=3)
    (run,) = shared.finish_runs("both", 1)
    assert shared.xcom("both", "read", run["dag_run_id"]) == [2, 3]
    assert api.get_dag_asset_queued_events("both").total_entries == 0
    assert api.get_asset_events(asset_id=left.id).total_entries == 5
    done = shared.sql("SELECT DISTINCT state FROM event WHERE type = 'asset' AND actor = 'admin'")
    assert {row["state"] for row in done} == {"updated", "dequeued"}


def test_the_longest_uri_and_odd_extras_do_no_harm(shared, api):
    uri = "".join(map(chr, random.Random(1).choices(range(0xAC00, 0xD7A0), k=1500)))
    source = f'with DAG("odd", schedule=Asset("odd", "{uri}", extra={{"f": open}})):\n    task(lambda: 1, task_id="t")()'
    shared.define("odd", source, IMPORTS)
    asset = named(api, "odd")
    assert asset.uri == uri and "not_shown" in asset.extra
    extra = {"__slipstream__": "object", "args": [], "text": "\0\ud7ff", "big": 10**30}
    assert post(api, asset, **extra).extra == extra | {"from_rest_api": True}
    assert shared.finish_runs("odd", 1)[0]["state"] == "success"
    for wrong in ({"extra": [1]}, {"partition_key": "p"}, {"access_control": {"allow_global": False}}):
        shared.call("POST", "/assets/events", {"asset_id": asset.id, **wrong}, 422)
