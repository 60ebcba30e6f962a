import re

import pytest
import yaml

from slipstream.cli.commands.serve import serve
from slipstream.executors.kubernetes.manifest import pod_for
from slipstream.executors.kubernetes.template import read_template
from tests.remote.kubernetes.control_plane import MANIFESTS
from tests.remote.kubernetes.kit import SERVER_URL, launch_request

DEPLOYMENT = next(yaml.safe_load_all((MANIFESTS / "server.yaml").read_text()))


def test_the_server_has_each_setting_that_the_manifests_give():
    known = set(re.findall(r"SLIPSTREAM_\w+", str([option.envvar for option in serve.params])))
    (server,) = DEPLOYMENT["spec"]["template"]["spec"]["containers"]
    assert {one["name"] for one in server["env"]} - known == {"POD_NAMESPACE"}


@pytest.mark.large
@pytest.mark.timeout(400)
def test_the_api_server_accepts_the_manifests_and_their_pods(plane):
    applied = plane.kubectl("apply", "--validate=strict", "--warnings-as-errors", "-k", MANIFESTS)
    assert applied.returncode == 0, applied.stderr
    assert applied.stdout.count(" created") == 11

    namespace = "/api/v1/namespaces/slipstream"
    plane.call(
        "PATCH", namespace, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    )
    server = plane.call("GET", "/apis/apps/v1/namespaces/slipstream/deployments/slipstream")["spec"][
        "template"
    ]
    server["metadata"]["name"] = "server"
    task = pod_for(
        launch_request(),
        read_template(MANIFESTS / "pod-template.yaml"),
        SERVER_URL,
        number=0,
        has_duplicate=False,
    )
    token = plane.call("POST", f"{namespace}/serviceaccounts/slipstream/token", {"spec": {}})["status"][
        "token"
    ]
    for pod in (server, task):
        status, made = plane.request(
            "POST", f"{namespace}/pods?dryRun=All&fieldValidation=Strict", pod, token
        )
        assert status == 201, made
    assert task["spec"]["containers"][0]["image"] == server["spec"]["containers"][0]["image"]
    assert "volumes" not in made["spec"], "a task gets no token for the cluster"
    assert plane.request("GET", f"{namespace}/secrets", token=token)[0] == 403
