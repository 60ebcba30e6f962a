"""A client that openapi-python-client generates from the OpenAPI document, against a real server."""

import importlib
import json
import subprocess
import sys
from pathlib import Path
from typing import TypedDict

import jsonschema
import pytest

from slipstream.api.framework.openapi import document
from slipstream.api.framework.routing import Routes
from tests.support.streams import Socket


@pytest.fixture(scope="module")
def described(shared):
    return shared.request("GET", "/openapi.json").body


@pytest.fixture(scope="module")
def generated(described, tmp_path_factory):
    """The folder of the package `generated`, which can be imported."""
    folder = tmp_path_factory.mktemp("generated")
    (folder / "openapi.json").write_text(json.dumps(described))
    (folder / "config.yaml").write_text("post_hooks: []")  # formatting the code would only take time
    options = "--path=openapi.json --config=config.yaml --meta=none --output-path=generated --fail-on-warning"
    generator = Path(sys.executable).with_name("openapi-python-client")
    done = subprocess.run(
        [generator, "generate", *options.split()], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder / "generated"


def test_every_route_is_generated(described, generated):
    names = [operation["operationId"] for path in described["paths"].values() for operation in path.values()]
    modules = [path for path in generated.glob("api/*/*.py") if path.stem != "__init__"]
    assert len(modules) == len(names) > 100
    for path in modules:
        assert importlib.import_module(f"generated.api.{path.parent.name}.{path.stem}").sync_detailed


def test_it_triggers_waits_clears_and_reads(shared, generated):
    from generated import AuthenticatedClient, models
    from generated.api.instances import get_instance
    from generated.api.logs import download_log, follow_log, get_log
    from generated.api.reruns import clear_run, clear_tasks
    from generated.api.runs import get_run, trigger_run, wait_for_run

    shared.define(
        "double",
        """
        with DAG("double"):
            @task
            def double(params, ti):
                print("doubling")
                gate("double")
                return 2 * params["n"] + ti.try_number

            double()
        """,
    )
    with AuthenticatedClient(f"http://127.0.0.1:{shared.port}", shared.token) as client:

        def result():
            report = wait_for_run.sync("double", "r", client=client, result=["double"])
            assert report.state is models.RunState.SUCCESS
            return report.results["double"]

        body = models.TriggerBody.from_dict({"dag_run_id": "r", "conf": {"n": 20}})
        assert trigger_run.sync("double", client=client, body=body).dag_run_id == "r"
        assert "already" in trigger_run.sync("double", client=client, body=body).detail
        shared.open_gate("double")
        assert result() == 41

        clear_run.sync("double", "r", client=client, body=models.ClearRunBody(dry_run=False))
        assert result() == 42
        body = models.ClearTasksBody(dry_run=False, only_failed=False, task_ids=[["double", -1]])
        assert clear_tasks.sync("double", client=client, body=body).total_entries == 1
        assert result() == 43

        assert get_run.sync("double", "r", client=client).conf["n"] == 20
        assert get_instance.sync("double", "r", "double", client=client).try_number == 3
        which = ("double", "r", "double", 1)
        assert "doubling" in [line.event for line in get_log.sync(*which, client=client).content]
        assert "doubling" in download_log.sync(*which, client=client)
        assert "doubling" in follow_log.sync(*which, client=client)


def test_events_have_the_schema_that_is_described(shared, described):
    shared.define("nothing", 'with DAG("nothing"): EmptyOperator(task_id="t")')
    content = described["paths"]["/api/v2/events"]["get"]["responses"]["200"]["content"]
    schema = content["application/x-ndjson"]["schema"] | {"components": described["components"]}
    with Socket(shared, "/events?type=run&type=task&type=pool&keepalive=60&health=true") as socket:
        messages = socket.read_until(lambda message: message["type"] == "health")
        shared.call("POST", "/pools", {"name": "pool", "slots": 1}, 201)
        shared.trigger("nothing")
        messages += socket.read_until(
            lambda message: (message["type"], message.get("state")) == ("run", "success")
        )

    assert {message["type"] for message in messages} == {"keepalive", "health", "pool", "run", "task"}
    event_fields = described["components"]["schemas"]["EventMessage"]["properties"].keys()
    for message in messages:
        jsonschema.validate(message, schema)
        assert message["type"] == "health" or message.keys() <= event_fields


def test_two_types_cannot_share_a_name():
    routes = Routes()
    for field in ("one", "other"):

        async def read(): ...

        read.__annotations__["return"] = TypedDict("Timeline", {field: int})
        routes.get(f"/api/v2/{field}", None)(read)
    with pytest.raises(TypeError, match=r"share a name.*Timeline"):
        document(routes)
