"""The Kubernetes executor against a real API server, with only the rights that the manifests give it."""

import pytest
import yaml

from slipstream.executors.kubernetes.manifest import pod_name
from tests.remote.kubernetes.control_plane import replace_file
from tests.remote.kubernetes.kit import ExecutorHarness, launch_request
from tests.support.server import until

pytestmark = [pytest.mark.large, pytest.mark.timeout(400)]


@pytest.fixture(autouse=True)
def configured(kubeconfig, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))


@pytest.fixture
def harness(template):
    with ExecutorHarness(template) as made:
        yield made


def running(harness, kubelet, one=None):
    one = harness.send(one or launch_request())
    name = pod_name(one, 0)
    until(lambda: name in kubelet.started, "its Pod to start")
    with kubelet.lock:  # until that is reported
        return one, name


def settle(harness, namespace):
    """Create and delete a probe Pod. Once that is reported, all earlier events have been handled."""
    probe = harness.send(launch_request(spec={"nodeSelector": {"probe": "yes"}}))
    until(lambda: pod_name(probe, 0) in namespace.names())
    namespace.delete(pod_name(probe, 0))
    harness.wait_for_report("disrupted", probe, "was deleted")
    harness.reports[:] = [note for note in harness.reports if note[1] != probe.attempt]


def test_any_ids_make_a_pod_and_sending_again_makes_no_other(harness, namespace):
    ids = ["manual__2026-01-01T00:00:00+00:00", "Ünï_çödé.任务", "_", "-" * 250, "A" * 250, "a..b/../$(x) \n"]
    requests = [launch_request(dag_id=text, run_id=text, task_id=text, map_index=7) for text in ids]
    for one in requests * 3:
        harness.send(one)
    until(lambda: len(namespace.pods()) >= len(ids))
    for one in requests:
        harness.send(one)
    settle(harness, namespace)
    notes = [pod["metadata"]["annotations"] for pod in namespace.pods()]
    assert sorted(each["slipstream/run-id"] for each in notes) == sorted(ids)
    assert harness.reports == []


def test_a_finished_pod_is_deleted_though_its_sidecar_runs_on(harness, namespace, kubelet):
    sidecar = {"name": "proxy", "image": "sidecar:test"}
    running(harness, kubelet, launch_request("true", {"containers": [sidecar]}))
    until(lambda: not namespace.pods())
    settle(harness, namespace)
    assert harness.reports == []


def test_a_pod_that_exits_with_0_without_a_claim_is_not_made_again_and_again(harness, namespace, kubelet):
    one, _ = running(harness, kubelet, launch_request("true"))
    until(lambda: not namespace.pods())
    harness.send(one)
    harness.wait_for_report("failed", one, "ended without running it")


def test_a_worker_that_crashes_fails_its_try_with_the_end_of_its_output(harness, namespace, kubelet):
    one = harness.send(launch_request('echo "cannot run: $0 $*"; exit 3'))
    cause = harness.wait_for_report("failed", one, "exit code 3")
    assert cause.endswith(f"cannot run: slipstream worker --attempt {one.attempt}")
    until(lambda: not namespace.pods())


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"spec": {"base": {"resources": {"limits": {"memory": "lots"}}}}}, "quantities must match"),
        ({"spec": {"base": {"resource": {"limits": {}}}}}, 'unknown field "spec.containers[0].resource"'),
        ({"spec": {"base": {"volumeMounts": [{"name": "x", "mountPath": "/x"}]}}}, 'Not found: "x"'),
        ({"spec": {"hostPID": True}}, "violates PodSecurity"),
        ({"metadata": {"namespace": "other"}}, "asks for the namespace other"),
        ({"pod_config": {"template_file": "/no/such.yaml"}}, "/no/such.yaml cannot be used: No such file"),
        ({"pod_config": {"problem": "executor_config cannot be used"}}, "executor_config cannot be used"),
    ],
)
def test_a_pod_that_can_never_be_made_fails_its_try(harness, asked, words):
    harness.wait_for_report("failed", harness.send(launch_request(**asked)), words)
    assert harness.trouble is None


def test_a_tasks_own_template_takes_the_place_of_the_servers(harness, namespace, tmp_path):
    (tmp_path / "own.yaml").write_text(
        "spec:\n  containers:\n  - {name: base, image: own, args: [], env: [{name: PORT, value: 80}]}"
    )
    harness.send(launch_request(pod_config={"template_file": str(tmp_path / "own.yaml")}))
    (pod,) = until(namespace.pods)
    (base,) = pod["spec"]["containers"]
    assert (base["image"], base["env"][0], base["resources"]) == ("own", {"name": "PORT", "value": "80"}, {})


def test_an_unclaimed_attempt_gets_a_new_pod_after_an_eviction(harness, namespace, kubelet):
    one = harness.send(launch_request(spec={"base": {"image": "slow"}}))
    harness.wait_for_report("status_message", one, "cannot pull the image slow")
    kubelet.evict_for_pressure(pod_name(one, 0))
    harness.wait_for_report("disrupted", one, "was evicted (Evicted): The node was low on resource")
    harness.send(one)
    until(lambda: namespace.names() == [pod_name(one, 1)])


@pytest.mark.parametrize("force", [True, False], ids=["force-deleted", "stuck terminating"])
def test_neither_a_pod_on_a_lost_node_nor_its_replacement_fails_the_try(harness, namespace, kubelet, force):
    one, name = running(harness, kubelet)
    kubelet.abandon(name)
    namespace.delete(name, force=force)
    harness.wait_for_report("status_message", one, "was deleted")
    harness.send(one)
    successor = pod_name(one, 1)
    until(lambda: successor in kubelet.started)
    kubelet.run_out_of_memory(successor)
    harness.wait_for_report("status_message", one, "OOMKilled")
    until(lambda: successor not in namespace.names())
    assert kubelet.is_running(name)
    assert harness.endings() == []


def test_a_pods_end_fails_no_try_if_the_attempts_earlier_pods_are_unknown(harness, kubelet):
    one = harness.send(launch_request(is_repeat=True))
    until(lambda: pod_name(one, 0) in kubelet.started)
    kubelet.run_out_of_memory(pod_name(one, 0))
    harness.wait_for_report("status_message", one, "OOMKilled")
    assert harness.endings() == []


def test_the_watch_goes_on_from_where_it_was_cut(harness, namespace, kubelet, proxy):
    one, name = running(harness, kubelet)
    with proxy.cut():
        harness.wait_for_trouble("cannot be reached")
        kubelet.run_out_of_memory(name)
        namespace.delete(name, force=True)  # now only the history tells how it ended
        waiting = harness.send(launch_request())
    harness.wait_for_report("failed", one, "ran out of memory (OOMKilled)")
    until(lambda: pod_name(waiting, 0) in kubelet.started)
    harness.wait_until_healthy()


def test_the_pods_are_listed_again_when_the_history_is_gone(harness, namespace, kubelet, proxy):
    (failed, failed_name), (missing, missing_name) = running(harness, kubelet), running(harness, kubelet)
    with proxy.cut():
        kubelet.run_out_of_memory(failed_name)
        kubelet.run_out_of_memory(missing_name)
        namespace.delete(missing_name, force=True)
        namespace.plane.forget_history()
    harness.wait_for_report("failed", failed, "OOMKilled")
    harness.wait_for_report("status_message", missing, "was deleted")
    later, later_name = running(harness, kubelet)
    kubelet.run_out_of_memory(later_name)
    harness.wait_for_report("failed", later, "OOMKilled")
    assert [attempt for _, attempt, _ in harness.endings()] == [failed.attempt, later.attempt]


def test_a_new_leader_adopts_the_live_pods_and_removes_the_others(template, namespace, kubelet):
    with ExecutorHarness(template) as first:
        (kept, kept_name), (died, died_name), (_, ended_name) = (running(first, kubelet) for _ in range(3))
    kubelet.run_out_of_memory(died_name)
    with ExecutorHarness(template, lease_seconds=0) as second:
        second.send(kept)
        second.wait_for_report("failed", died, "OOMKilled")
        second.keep_only(kept)
        until(lambda: namespace.names() == [kept_name])
    assert len(kubelet.started) == 3
    assert not kubelet.is_running(ended_name)


def test_a_worker_may_finish_after_its_attempt_but_a_waiting_pod_goes_at_once(harness, namespace, kubelet):
    _, finishing = running(harness, kubelet)
    stuck = harness.send(launch_request(spec={"base": {"image": "missing"}}))
    harness.wait_for_report("status_message", stuck, "ErrImagePull")
    harness.keep_only()
    until(lambda: namespace.names() == [finishing])
    assert "deletionTimestamp" not in namespace.pods()[0]["metadata"]


def test_two_installations_leave_each_others_pods_alone(harness, template, namespace, kubelet):
    _, theirs = running(harness, kubelet)
    with ExecutorHarness(template, server_url="http://127.0.0.1:9/other", lease_seconds=0) as other:
        running(other, kubelet)
        other.keep_only()
        until(lambda: namespace.names() == [theirs])
    assert "deletionTimestamp" not in namespace.pods()[0]["metadata"]


def test_the_template_names_the_namespace_before_the_configuration(template, namespace, kubeconfig):
    namespace.plane.write_kubeconfig(kubeconfig, namespace.token, "elsewhere")
    with ExecutorHarness(template) as harness:
        harness.wait_for_trouble("may not create or delete or list or watch Pods in the namespace elsewhere")
        pod = yaml.safe_load(template.read_text())
        pod["metadata"]["namespace"] = namespace.name
        replace_file(template, yaml.safe_dump(pod))
        harness.send(launch_request())
        until(namespace.pods)
        harness.wait_until_healthy()


def test_a_permission_that_is_taken_away_is_named_and_nothing_is_lost(harness, namespace):
    harness.wait_until_healthy()
    namespace.allow("delete", "list", "watch")
    pods = f"{namespace.path}/pods?dryRun=All"
    until(lambda: namespace.plane.request("POST", pods, {"spec": {}}, namespace.token)[0] == 403)
    harness.send(launch_request())
    harness.wait_for_trouble(f"may not create Pods in the namespace {namespace.name}")
    namespace.allow("create", "delete", "list", "watch")
    until(namespace.pods)
    harness.wait_until_healthy()
    assert harness.endings() == []


def test_credentials_are_read_again_when_they_are_refused(template, namespace, kubeconfig):
    namespace.plane.write_kubeconfig(kubeconfig, "an-expired-token", namespace.name)
    with ExecutorHarness(template) as harness:
        assert "an-expired-token" not in harness.wait_for_trouble("refuses our credentials")
        namespace.plane.write_kubeconfig(kubeconfig, namespace.token, namespace.name)
        harness.wait_until_healthy()


def test_in_a_pod_it_uses_the_service_account(template, namespace, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(namespace.token)
    (tmp_path / "namespace").write_text(namespace.name)
    loader = "kubernetes_asyncio.config.incluster_config"
    monkeypatch.setattr(f"{loader}.SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(f"{loader}.SERVICE_CERT_FILENAME", str(namespace.plane.authority))
    monkeypatch.setattr("slipstream.executors.kubernetes.cluster._OWN_NAMESPACE", tmp_path / "namespace")
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(namespace.plane.port))
    with ExecutorHarness(template) as harness:
        harness.send(launch_request())
        until(namespace.pods)
