"""Names, labels, templates and merging."""

import copy
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slipstream.executors.kubernetes.manifest import label_value, pod_for, pod_name
from slipstream.executors.kubernetes.template import read_template
from slipstream.protocol.pods import main_of, merged, tidy
from tests.remote.kubernetes.kit import SERVER_URL, ExecutorHarness, launch_request
from tests.support.server import free_port

# Kubernetes' own rules.
HOST_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
LABEL = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")

ids = st.text(max_size=250) | st.text("aZ9-_.:+\n", max_size=8) | st.text("aZ-_.", min_size=45, max_size=80)
words = st.sampled_from("abc")
containers = st.fixed_dictionaries(
    {"name": st.sampled_from(["base", "x", "y"])},
    optional={
        "image": words,
        "env": st.lists(st.fixed_dictionaries({"name": words, "value": words}), max_size=2),
        "volumeMounts": st.lists(st.fixed_dictionaries({"mountPath": words, "name": words}), max_size=1),
    },
)
specs = st.fixed_dictionaries(
    {"containers": st.lists(containers, min_size=1, unique_by=lambda one: one["name"], max_size=3)},
    optional={"volumes": st.lists(st.fixed_dictionaries({"name": words}), max_size=1)},
)
metadata = st.fixed_dictionaries({"labels": st.dictionaries(words, words)})
pods = st.fixed_dictionaries({"metadata": metadata, "spec": specs}).map(tidy)


def made(template, one=None):
    return pod_for(one or launch_request(), tidy(template), SERVER_URL, number=0, has_duplicate=False)


@given(ids, ids, ids, st.integers(0, 10**6))
def test_any_ids_give_a_valid_name_and_labels_and_are_kept_exactly(dag_id, run_id, task_id, number):
    one = launch_request(dag_id=dag_id, run_id=run_id, task_id=task_id)
    assert HOST_NAME.fullmatch(pod_name(one, number))
    assert pod_name(one, number) not in (
        pod_name(one, number + 1),
        pod_name(one._replace(attempt="x"), number),
    )
    metadata = made({"spec": {"containers": [{"image": "i"}]}}, one)["metadata"]
    assert all(map(LABEL.fullmatch, metadata["labels"].values()))
    kept = [metadata["annotations"][f"slipstream/{name}-id"] for name in ("dag", "run", "task")]
    assert kept == [dag_id, run_id, task_id]


@given(ids, ids)
def test_labels_keep_different_ids_apart_and_legal_ones_as_they_are(one, other):
    assert (label_value(one) == label_value(other)) == (one == other)
    assert label_value(one + ":") != label_value(one + "+")
    assert (label_value(one) == one) == bool(LABEL.fullmatch(one))


@given(pods, pods)
def test_merging_loses_nothing_repeats_nothing_and_lets_the_override_win(base, override):
    before = copy.deepcopy([base, override])
    result = merged(base, override)
    assert [base, override] == before
    assert merged(base, tidy({})) == base
    labels = [pod["metadata"].get("labels", {}) for pod in (base, override, result)]
    assert labels[2] == labels[0] | labels[1]
    volumes = [[one["name"] for one in pod["spec"].get("volumes", ())] for pod in (base, override, result)]
    assert sorted(volumes[2]) == sorted({*volumes[0], *volumes[1]})

    by_name = {one["name"]: one for one in result["spec"]["containers"]}
    assert len(by_name) == len(result["spec"]["containers"])
    for old in base["spec"]["containers"]:
        assert by_name[old["name"]].get("env", [])[: len(old.get("env", []))] == old.get("env", [])
    known = {one["name"] for one in base["spec"]["containers"]}
    assert main_of(result)["name"] == main_of(base)["name"]
    if "base" not in known and len(override["spec"]["containers"]) > 1:
        return  # two of them may mean the main one
    for new in override["spec"]["containers"]:
        homes = [by_name[new["name"]]] if new["name"] in known else result["spec"]["containers"]
        assert any(
            home.get("image") == new.get("image", home.get("image"))
            and all(
                one in home.get(field, ()) for field in ("env", "volumeMounts") for one in new.get(field, ())
            )
            for home in homes
        )


def test_resources_and_placement_are_replaced_whole_as_in_airflow():
    """Or a task's larger request would exceed the template's limit."""
    small = {"name": "base", "image": "i", "resources": {"limits": {"memory": "1Gi"}}}
    large = {"name": "base", "resources": {"requests": {"memory": "8Gi"}}}
    base = tidy({"spec": {"containers": [small], "nodeSelector": {"a": "1"}, "hostNetwork": True}})
    override = tidy({"spec": {"containers": [large], "nodeSelector": {"b": "2"}, "hostNetwork": False}})
    assert merged(base, override)["spec"] == {
        "containers": [large | {"image": "i"}],
        "nodeSelector": {"b": "2"},
        "hostNetwork": False,
    }


@pytest.mark.parametrize(
    ("command", "start"),
    [
        ([], ["slipstream"]),
        (["tini", "--"], ["tini", "--", "slipstream"]),
        (["/v/slipstream"], ["/v/slipstream"]),
    ],
)
def test_the_worker_runs_in_the_base_container_once_and_with_only_its_own_token(command, start):
    shared = {"name": "SLIPSTREAM_WORKER_TOKEN", "value": "shared"}
    base = {"name": "base", "command": command, "args": ["airflow", "tasks"], "env": [shared]}
    one = launch_request()
    spec = made({"spec": {"restartPolicy": "Always", "containers": [{"name": "proxy"}, base]}}, one)["spec"]
    proxy, worker = spec["containers"]
    assert (spec["restartPolicy"], proxy, worker.get("args")) == ("Never", {"name": "proxy"}, None)
    assert worker["command"] == [*start, "worker", "--attempt", one.attempt]
    assert [each["value"] for each in worker["env"]] == [SERVER_URL, one.token]


SAVED = """\
# A licence.
---
apiVersion: v1
kind: Pod
metadata:
  name: placeholder-name
  creationTimestamp: null
  resourceVersion: "12"
  ownerReferences: [{kind: ReplicaSet, name: other}]
  annotations:
  labels: {tier: 1, since: 2026-01-01}
spec:
  affinity: {}
  containers:
    - name: base
      args: []
      envFrom:
      image: café
      env: [{name: PORT, value: 8080}, {name: EMPTY, value: ""}]
  volumes: [{name: logs, emptyDir: {}}]
status: {phase: Running}
---
kind: ConfigMap
---
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_template_is_read_as_people_save_it(tmp_path, encoding):
    (tmp_path / "t.yaml").write_text(SAVED, encoding, newline="\r\n")
    variables = [{"name": "PORT", "value": "8080"}, {"name": "EMPTY", "value": ""}]
    assert read_template(tmp_path / "t.yaml") == {
        "metadata": {"labels": {"tier": "1", "since": "2026-01-01"}},
        "spec": {
            "containers": [{"name": "base", "image": "café", "env": variables}],
            "volumes": [{"name": "logs", "emptyDir": {}}],
        },
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "must hold one Pod, and holds none"),
        (b"kind: Deployment", "must hold one Pod, and holds none"),
        (b"kind: Pod\n---\nkind: Pod", "holds 2"),
        (b"kind: PodTemplate\ntemplate: {spec: {}}", "no spec.containers"),
        (b"containers: []\nimage: x", "no 'image'"),
        (b"spec: {containers: {name: base}}", "spec.containers must be a list"),
        (b"spec: {containers: [{env: [A=1]}]}", r"spec.containers\[0\].env\[0\] must be a mapping"),
        (b"spec:\n  password: hunter2: x", "on line 2$"),
        (b"spec:\n  image: {{ .Values.image }}", "Helm chart"),
        (b"spec: caf\xe9", "save it as UTF-8"),
        (b"spec: &a [*a]", "Circular"),
    ],
)
def test_a_faulty_template_is_named_with_its_fault(tmp_path, content, cause):
    (tmp_path / "t.yaml").write_bytes(content)
    with pytest.raises(ValueError, match=f"t.yaml cannot be used: .*{cause}") as caught:
        read_template(tmp_path / "t.yaml")
    assert "hunter2" not in str(caught.value)


KUBECONFIG = """\
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "http://127.0.0.1:%d"}}]
users: [{name: u, %s: {token: hunter2}}]
"""


@pytest.mark.parametrize(
    ("template", "config", "trouble"),
    [
        (None, None, "there is no Pod template"),
        ("spec: {containers: [{name: base}]}", None, "names no image"),
        ("spec: {containers: [{image: i}]}", None, "there is no Kubernetes configuration"),
        ("spec: {containers: [{image: i}]}", "users: {token: hunter2", "config cannot be used"),
        ("spec: {containers: [{image: i}]}", "usr", "config cannot be used: Invalid kube-config"),
        ("spec: {containers: [{image: i}]}", "user", "cannot be reached"),
    ],
)
def test_what_keeps_any_pod_from_being_made_is_a_trouble(tmp_path, monkeypatch, template, config, trouble):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    (tmp_path / "t.yaml").write_text(template or "")
    if config:
        (tmp_path / "config").write_text(KUBECONFIG % (free_port(), config) if config.isalpha() else config)
    with ExecutorHarness(template and tmp_path / "t.yaml") as harness:
        harness.send(launch_request())
        assert "hunter2" not in harness.wait_for_trouble(trouble)
    assert harness.endings() == []
