import json
from functools import reduce
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slipstream import DAG, EmptyOperator, PythonOperator
from slipstream.common.masking import Masker
from slipstream.executors.kubernetes.manifest import pod_for
from slipstream.protocol.pods import PodConfig, merged, tidy
from slipstream.sdk.runtime import masking
from tests.remote.kubernetes.kit import SERVER_URL, launch_request
from tests.sdk.rig import spec_of

RESOURCES = {"requests": {"memory": "1Gi"}, "limits": {"cpu": 2}}


def applied(pod_config):
    return reduce(
        merged, pod_config.overrides, tidy({"spec": {"containers": [{"name": "base", "image": "old"}]}})
    )


def described(config):
    with DAG("d") as dag:
        EmptyOperator(task_id="t", executor_config=config)
    spec = spec_of(dag)
    return msgspec.json.decode(spec.tasks[0].executor_config, type=PodConfig), spec.warnings


@pytest.mark.parametrize(
    "config",
    [
        {"image": "i", "resources": RESOURCES},
        {"KubernetesExecutor": {"image": "i", "request_memory": "1Gi", "limit_cpu": 2}},
        {"pod_override": {"spec": {"containers": [{"name": "base", "image": "i", "resources": RESOURCES}]}}},
        {"pod_override": {"spec": {"containers": [{"name": "base", "image": "i"}]}}, "resources": RESOURCES},
    ],
)
def test_each_form_gives_the_image_and_the_resources(config):
    pod_config, warnings = described(config)
    assert applied(pod_config)["spec"] == {
        "containers": [{"name": "base", "image": "i", "resources": RESOURCES}]
    }
    assert warnings == ()


@pytest.mark.parametrize(
    "client", ["kubernetes_asyncio", pytest.param("kubernetes", marks=pytest.mark.large)]
)
def test_a_v1pod_is_spelled_as_kubernetes_spells_it_and_its_name_is_left_out(client):
    k8s = __import__(f"{client}.client").client
    source = k8s.V1EnvVarSource(secret_key_ref=k8s.V1SecretKeySelector(name="s", key="k"))
    container = k8s.V1Container(name="base", env=[k8s.V1EnvVar(name="A", value_from=source)])
    pod = k8s.V1Pod(
        metadata=k8s.V1ObjectMeta(name="new-each-time", labels={"my_team": "a"}),
        spec=k8s.V1PodSpec(containers=[container], host_pid=False),
    )
    variable = {"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
    assert described({"pod_override": pod})[0].overrides[0] == {
        "metadata": {"labels": {"my_team": "a"}},
        "spec": {"containers": [{"name": "base", "env": [variable]}], "hostPID": False},
    }


def test_the_old_form_has_its_other_keys_and_a_warning_for_unknown_ones():
    old = {
        "envs": {"A": 1},
        "image_pull_secrets": "a, b",
        "node_selectors": {"gpu": True},
        "limit_mem": "1Gi",
    }
    pod_config, warnings = described({"KubernetesExecutor": old, "pod_overide": {}})
    assert pod_config.overrides[0]["spec"] == {
        "containers": [{"name": "base", "env": [{"name": "A", "value": "1"}]}],
        "imagePullSecrets": [{"name": "a"}, {"name": "b"}],
        "nodeSelector": {"gpu": "True"},
    }
    assert warnings == (
        "on t: executor_config has no use for 'pod_overide'; did you mean 'pod_override'?",
        "on t: executor_config has no use for 'limit_mem'; did you mean 'limit_memory'?",
    )


def test_a_template_file_is_found_from_the_dags_file_and_mapped_tasks_have_theirs():
    with DAG("d", default_args={"executor_config": {"pod_template_file": Path("pods/gpu.yaml")}}) as dag:
        PythonOperator.partial(task_id="t", python_callable=print).expand(op_args=[[1]])
    dag.fileloc = "/dags/team/d.py"
    (task,) = spec_of(dag).tasks
    assert json.loads(task.executor_config) == {"template_file": "/dags/team/pods/gpu.yaml"}


def test_a_known_secret_is_not_stored(monkeypatch):
    monkeypatch.setattr(masking, "known", Masker())
    masking.known.add(["hunter2-hunter2"])
    pod_config, warnings = described({"KubernetesExecutor": {"envs": {"URL": "db://u:hunter2-hunter2@h"}}})
    assert "the variable URL holds a secret" in pod_config.problem
    assert "hunter2" not in f"{pod_config}{warnings}"


class UnreadableDict(dict):
    def items(self):
        raise RuntimeError(id(self))


def endless():
    made = {}
    made["spec"] = made
    return made


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("big", "it must be a dict, not a str"),
        ({"image": object()}, "a Pod cannot hold a value of the type object"),
        ({"pod_override": "pod.yaml"}, "the Pod must be a mapping"),
        ({"pod_override": endless()}, "it is too large, or holds itself"),
        ({"pod_override": UnreadableDict(a=1)}, "reading it raised RuntimeError"),
        ({"resources": {"memory": "1Gi"}}, "write resources like"),
    ],
)
def test_what_cannot_be_used_is_a_warning_and_a_problem_for_the_pod(config, cause):
    pod_config, (warning,) = described(config)
    assert cause in pod_config.problem
    assert warning == f"on t: {pod_config.problem}. On Kubernetes that fails the task"


names = st.sampled_from(
    ["spec", "containers", "metadata", "labels", "name", "env", "envs", "volumes", "command"]
)
scalars = (
    st.none() | st.integers() | st.floats() | st.sampled_from(["base", "\0\ud800", b"x", Path("p"), {1}])
)
trees = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2)
)
overrides = trees | st.builds(lambda one: {"spec": {"containers": [one]}}, trees)
keys = st.sampled_from(["pod_override", "KubernetesExecutor", "pod_template_file", "image", "resources", 1])


@given(st.dictionaries(keys, overrides, max_size=2) | st.fixed_dictionaries({"pod_override": overrides}))
def test_whatever_it_holds_the_dag_loads_the_same_each_time_and_merges(config):
    with DAG("d") as dag:
        PythonOperator(task_id="a", python_callable=print, executor_config=config)
        PythonOperator(task_id="b", python_callable=print, executor_config=dict(reversed(config.items())))
    first, second = spec_of(dag).tasks
    assert first.executor_config == second.executor_config
    wanted = applied(msgspec.json.decode(first.executor_config, type=PodConfig))
    pod = pod_for(launch_request(), wanted, SERVER_URL, number=0, has_duplicate=False)
    assert "--attempt" in pod["spec"]["containers"][0]["command"]
