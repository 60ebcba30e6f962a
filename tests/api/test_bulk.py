"""Variables, connections and pools through Apache's client, one at a time and in bulk."""

import pytest
from airflow_client import client as airflow


@pytest.fixture
def api(shared):
    configuration = airflow.Configuration(host=f"http://127.0.0.1:{shared.port}", access_token=shared.token)
    with airflow.ApiClient(configuration) as made:
        yield made


def audit(server, kind):
    query = "SELECT state, detail::json ->> 'subject' FROM event WHERE type = $1 AND actor <> 'scheduler' ORDER BY id"
    return [tuple(row) for row in server.sql(query, kind)]


def bulk(server, collection, *actions, status=200):
    return server.call("PATCH", f"/{collection}", {"actions": actions}, status)


def create(*entities, **more):
    return {"action": "create", "entities": list(entities), **more}


def test_variables_through_apaches_client(shared, api):
    variables = airflow.VariableApi(api)
    variables.post_variable(airflow.VariableBody(key="team/a", value="1", description="first"))
    actions = [
        create(
            {"key": "team/b", "value": {"n": 1}}, {"key": "team/a", "value": "no"}, action_on_existence="skip"
        ),
        {"action": "update", "entities": [{"key": "team/a", "value": "2"}], "update_mask": ["value"]},
        {"action": "delete", "entities": ["team/b", "absent"], "action_on_non_existence": "skip"},
    ]
    done = variables.bulk_variables(airflow.BulkBodyVariableBody.from_dict({"actions": actions}))
    assert [done.create.success, done.update.success, done.delete.success] == [
        ["team/b"],
        ["team/a"],
        ["team/b"],
    ]
    (found,) = variables.get_variables(variable_key_prefix_pattern="team/", order_by=["-key"]).variables
    assert (found.key, found.value, found.description) == ("team/a", "2", "first")
    assert variables.patch_variable("team/a", airflow.VariableBody(key="team/a", value="3")).value == "3"
    with pytest.raises(airflow.ApiException, match="did you mean 'team/a'"):
        variables.get_variable("Team/A")
    variables.delete_variable("team/a")
    verbs = [verb for verb, key in audit(shared, "variable") if key.startswith("team/")]
    assert verbs == ["created", "changed", "changed", "deleted"]


def test_connections_through_apaches_client(shared, api):
    connections = airflow.ConnectionApi(api)
    body = {"connection_id": "wh", "conn_type": "postgres", "password": "hunter22", "host": "old"}
    assert connections.post_connection(airflow.ConnectionBody(**body)).password == "***"
    replaced = create(body | {"password": "***", "host": None, "port": 1}, action_on_existence="overwrite")
    request = airflow.BulkBodyConnectionBody.from_dict({"actions": [replaced]})
    assert connections.bulk_connections(request).create.success == ["wh"]
    assert [c.port for c in connections.get_connections(connection_id_prefix_pattern="w").connections] == [1]
    (real,) = shared.call("POST", "/exports/connections", {"keys": ["wh"]})["connections"]
    assert (real["password"], real["host"]) == ("hunter22", None)
    connections.delete_connection("wh")
    assert [verb for verb, _ in audit(shared, "connection")] == ["created", "changed", "exported", "deleted"]


def test_pools_through_apaches_client(shared, api):
    pools = airflow.PoolApi(api)
    assert pools.post_pool(airflow.PoolBody(name="one", slots=1)).open_slots == 1
    request = {"actions": [create({"name": "two", "slots": 2})]}
    assert pools.bulk_pools(airflow.BulkBodyPoolBody.from_dict(request)).create.success == ["two"]
    assert pools.patch_pool("two", airflow.PoolPatchBody(slots=5)).slots == 5
    assert [pool.name for pool in pools.get_pools(pool_name_prefix_pattern="t").pools] == ["two"]
    with pytest.raises(airflow.ApiException, match="never holds a slot"):
        pools.post_pool(airflow.PoolBody(name="three", slots=1, include_deferred=True))
    bulk(shared, "pools", {"action": "delete", "entities": ["one", "default_pool"]}, status=422)
    pools.delete_pool("one")
    assert audit(shared, "pool") == [
        ("created", "one"),
        ("created", "two"),
        ("changed", "two"),
        ("deleted", "one"),
    ]


@pytest.mark.parametrize(
    ("collection", "field", "rest", "wrong"),
    [
        ("variables", "key", {"value": "v"}, {"key": "a\tb"}),
        ("connections", "connection_id", {"conn_type": "ftp"}, {"extra": "not JSON"}),
        ("pools", "name", {"slots": 1}, {"include_deferred": True}),
    ],
)
def test_a_bulk_request_is_all_or_nothing(shared, collection, field, rest, wrong):
    def total():
        return shared.get(f"/{collection}?limit=0")["total_entries"]

    before, many = total(), [{field: f"n{n}", **rest} for n in range(2000)]
    refused = bulk(shared, collection, create(*many), {"action": "delete", "entities": ["absent"]})
    assert refused["create"] == {"success": [], "errors": []}
    assert refused["delete"]["errors"] == [
        {"error": f"these {collection} do not exist: 'absent'", "status_code": 404}
    ]
    invalid = bulk(shared, collection, create(*many, {field: "last", **rest, **wrong}), status=422)
    assert f"{collection[:-1]} {wrong.get(field, 'last')!r}: " in invalid["detail"][0]["msg"]
    bulk(shared, collection, create(*many, many[0]), status=422)
    assert total() == before

    assert len(bulk(shared, collection, create(*many))["create"]["success"]) == 2000
    assert bulk(shared, collection, create(*many))["create"]["errors"][0]["error"].endswith("and 1,980 more")
    assert total() == before + 2000
    bulk(shared, collection, {"action": "delete", "entities": many})
    assert total() == before
