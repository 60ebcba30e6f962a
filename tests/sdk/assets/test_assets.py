"""Assets as DAG files define them, and as tasks see and update them."""

import json
from urllib.parse import urlsplit

import pytest

from slipstream.core.dag.assets import AssetEvent, AssetUpdate, Joined, uri_keys
from slipstream.core.states import RunType
from slipstream.protocol.calls import FindAssetEvents, FindAssets, Reply
from slipstream.sdk.assets.definitions import Asset, Dataset
from tests.sdk.rig import DATE

SDK = "from airflow.sdk import *\nfrom datetime import timedelta\n"


@pytest.fixture
def events(rig, monkeypatch):
    """The events that the server has. All of them made the run."""
    stored, others = [], rig.call

    def call(call):
        if isinstance(call, FindAssets):
            return Reply()
        if not isinstance(call, FindAssetEvents):
            return others(call)
        rig.calls.append(call)
        return Reply(events=tuple(e for e in stored if call.key in (None, *e.update.keys)))

    def add(name, uri, *aliases, **extra):
        update = AssetUpdate(name=name, uri=uri, aliases=aliases, extra=json.dumps(extra))
        source = dict.fromkeys(["source_dag_id", "source_run_id", "source_task_id", "source_map_index"])
        stored.append(
            AssetEvent(id=len(stored), update=update, at=DATE.replace(day=len(stored) + 1), **source)
        )

    monkeypatch.setattr(rig, "call", call)
    return add


def one_task(rig, body, options=""):
    (dag,) = rig.load(
        f"{SDK}a, b, alias = Asset('a', 'lake://a/a', extra={{'k': 1}}), Asset('b'), AssetAlias('alias')\n"
        f"with DAG('d'):\n    @task({options})\n    def t(**context):\n        {body}\n    t()"
    )
    return dag


@pytest.mark.parametrize(
    ("given", "uri"),
    [
        ("plain name/", "plain name/"),
        ("S3://Bucket/Key/?b=2&a=1#part", "s3://Bucket/Key?a=1&b=2"),
        ("s3://bucket", "s3://bucket/"),
        ("x-own://Kept/?b&a#c", "x-own://Kept/?b&a#c"),
        ("abfss://container@account/x", "abfss://container@account/x"),
    ],
)
def test_a_uri_has_one_spelling(given, uri):
    assert Asset(given).uri == uri
    assert Dataset(given, {"k": 1}) == Dataset(uri=uri)


@pytest.mark.parametrize(
    ("module", "written"),
    [
        ("postgres.assets.postgres", "postgresql://db/shop/public/orders"),
        ("mysql.assets.mysql", "mariadb://me@db/shop/orders"),
        ("amazon.aws.assets.redshift", "redshift://[::1]/shop/public/orders"),
    ],
)
def test_an_event_has_the_spelling_that_the_provider_would_give_its_uri(rig, module, written):
    provider = pytest.importorskip(f"airflow.providers.{module}")
    whole = provider.sanitize_uri(urlsplit(written)).geturl()
    assert whole != written
    assert f"uri:{whole}" in AssetUpdate(name="n", uri=written).keys
    assert f"uri:{written}" in AssetUpdate(name="n", uri=whole).keys


def test_another_port_is_another_asset():
    assert uri_keys("redshift://db:5440/a/b/c") == ["uri:redshift://db:5440/a/b/c"]


def test_a_password_is_kept_out_of_both_the_uri_and_the_name():
    with pytest.warns(UserWarning, match="password"):
        made = Asset("db://me:hunter2@host/table")
    assert (made.name, made.uri) == ("db://host/table", "db://host/table")


@pytest.mark.parametrize("given", ["", " ", "a\0b", "x" * 1501, "airflow://x", "self", 7])
def test_a_bad_name_is_refused(given):
    with pytest.raises(ValueError, match="asset"):
        Asset(given)


@pytest.mark.parametrize(
    ("schedule", "condition"),
    [
        ("[]", None),
        ("Asset('a')", "uri:a"),
        ("{Asset('b'), Asset('a')}", Joined("all", ("uri:a", "uri:b"))),
        ("Asset('a') | Asset.ref(name='b') | AssetAlias('c')", Joined("any", ("uri:a", "name:b", "alias:c"))),
        ("Asset('a') & Asset('b') | Asset('c')", Joined("any", (Joined("all", ("uri:a", "uri:b")), "uri:c"))),
    ],
)
def test_a_schedule_becomes_a_condition(rig, schedule, condition):
    (spec,) = rig.specs(f"{SDK}dag = DAG('d', schedule={schedule})")
    assert spec.assets == condition


def test_a_list_with_something_else_in_it_is_refused(rig):
    with pytest.raises(TypeError, match="only assets and aliases, not 'b'"):
        rig.load(f"{SDK}DAG('d', schedule=[Asset('a'), 'b'])")


def test_a_time_schedule_can_go_with_assets(rig):
    both, timed = rig.specs("""
        from datetime import datetime
        from airflow import DAG, Dataset
        from airflow.timetables.datasets import DatasetOrTimeSchedule
        from airflow.timetables.trigger import CronTriggerTimetable

        cron, start = CronTriggerTimetable("0 1 * * *", timezone="UTC"), datetime(2024, 1, 1)
        both = DAG("both", start_date=start, schedule=DatasetOrTimeSchedule(timetable=cron, datasets=[Dataset("a")]))
        timed = DAG("timed", start_date=start, schedule=cron)
    """)
    assert (both.schedule, both.assets) == (timed.schedule, Joined("all", ("uri:a",)))


def test_only_assets_among_the_outlets_are_updated(rig):
    body = "context['outlet_events'][b].extra = {'no': 'outlet'}; yield Metadata(a, {'rows': 1})"
    outcome = rig.attempt(one_task(rig, body, "outlets=[a, a, 'a table', {'x': 1}, alias]"), "t")
    assert outcome.assets == (AssetUpdate(name="a", uri="lake://a/a", extra='{"rows":1}'),)


def test_one_asset_under_two_aliases_is_one_event(rig):
    body = "yield from (Metadata(b, {'n': 1}, each) for each in (alias, 'other', 'no outlet'))"
    outcome = rig.attempt(one_task(rig, body, "outlets=[alias, AssetAlias('other')]"), "t")
    assert outcome.assets == (AssetUpdate(name="b", uri="b", aliases=("alias", "other"), extra='{"n":1}'),)


def test_an_extra_that_cannot_be_stored_fails_the_task_and_names_the_asset(rig):
    error = rig.error(one_task(rig, "yield Metadata(b, {'x': object()})", "outlets=[b]"), "t")
    assert "cannot be stored" in error and "Asset(name='b'" in error


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("[each.name for each in new]", ["a", "alias", "b"]),
        ("[event.extra for event in new[a]]", [{"n": 1}, {"n": 2}]),
        ("[len(new[key]) for key in (Asset.ref(name='a'), 'lake://a/a/', alias, Asset('c'))]", [2, 2, 1, 0]),
        ("[a in new, Asset('c') in new, len(new.for_asset(uri='b'))]", [True, False, 1]),
        ("[new[a][0].asset.extra, new[a][0].source_dag_run]", [{"k": 1}, None]),
        ("{uri: found[0].dataset.uri for uri, found in old.items()}", {"lake://a/a": "lake://a/a", "b": "b"}),
        ("[old.get('c'), old['c'], len(old[a])]", [None, [], 2]),
        ("[event.extra['n'] for event in past[1]]", [1, 2]),
        ("[event.extra['n'] for event in past[a].ascending(False).limit(1)]", [2]),
        ("[len(past[a].after('2024-03-02')), len(past[a].before('2024-03-01T23:00'))]", [1, 1]),
        ("past.get(b)", None),
    ],
)
def test_events_are_looked_up_as_in_either_airflow(rig, events, expression, expected):
    events("a", "lake://a/a", "alias", n=1)
    events("a", "lake://a/a", n=2)
    events("b", "b")
    names = "triggering_asset_events", "triggering_dataset_events", "inlet_events"
    body = f"new, old, past = map(context.get, {names}); return {expression}"
    dag = one_task(rig, body, "inlets=['a table', a]")
    assert rig.result(dag, "t", run_type=RunType.ASSET_TRIGGERED) == expected


def test_a_task_that_reads_no_events_asks_for_none(rig, events):
    dag = one_task(rig, "return len(context)", "inlets=[a]")
    rig.result(dag, "t", run_type=RunType.ASSET_TRIGGERED)
    assert not any(isinstance(call, FindAssetEvents) for call in rig.calls)


def test_an_asset_can_be_passed_between_tasks(rig):
    returned = rig.result(one_task(rig, "return a"), "t")
    assert (returned, returned.extra) == (Asset("a", "lake://a/a"), {"k": 1})


def test_the_asset_decorator_makes_a_dag_for_each_function(rig):
    dags = rig.load("""
        from airflow.sdk import Asset, asset, task

        @asset(schedule=None, uri="lake://raw/x", tags=["t"])
        def raw(self):
            return self.uri

        @asset.multi(schedule=raw, outlets=[Asset("l"), Asset("r")], dag_id="splitting")
        def split(raw, size=3):
            return [raw.uri, size]

        @asset(schedule=split)
        @task(retries=2)
        def joined():
            return "joined"
    """)
    assert [dag.dag_id for dag in dags] == ["raw", "splitting", "joined"]
    assert [rig.results(dag) for dag in dags] == [
        {"raw": "lake://raw/x"},
        {"split": ["lake://raw/x", 3]},
        {"joined": "joined"},
    ]
    assert [update.name for update in rig.attempt(dags[1], "split").assets] == ["l", "r"]
    assert rig.attempt(dags[2], "joined").assets == (AssetUpdate(name="joined", uri="joined"),)


def test_the_asset_decorator_refuses_wildcard_parameters(rig):
    with pytest.raises(TypeError, match=r"unlike \*\*context"):
        rig.load(f"{SDK}@asset(schedule=None)\ndef f(**context): pass")
