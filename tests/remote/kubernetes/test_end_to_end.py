"""A real server with the manifests' Role, a real API server, and real workers as the Pods' commands."""

import signal
from socket import gethostname

import pytest

from tests.support.server import Server, free_port, is_alive, run_path, until

pytestmark = pytest.mark.timeout(400)

GATED = """
    with DAG("d"):
        @task(retries={retries}, retry_delay=0, executor_config={config})
        def t(ti):
            note(f"{{ti.try_number}} {{os.getpid()}}")
            gate("go")
            return ti.try_number
        t()
"""


@pytest.fixture
def start(server, kubelet, kubeconfig, template):
    port = free_port()

    def start(*flags, on=server, listen=port):
        given = [
            "--executor=kubernetes",
            f"--pod-template={template}",
            f"--server-url=http://127.0.0.1:{port}",
        ]
        return on.start(*given, *flags, port=listen, KUBECONFIG=str(kubeconfig))

    return start


def begin(server, config=None, retries=0):
    server.define("d", GATED.format(config=config, retries=retries))
    server.trigger("d")


def at_work(server, kubelet, count=1):
    """The name of the newest Pod, and its task's process."""
    until(lambda: len(server.journal()) >= count, "the task to begin")
    return list(kubelet.started)[-1], int(server.journal()[-1].split()[1])


def shows(server, state, words):
    def found():
        instance = server.instances("d")["t"]
        return instance["state"] == state and words in (instance["reason"] or "")

    try:
        until(found, f"{state}: {words}")
    finally:
        print(server.instances("d")["t"])


def why(server):
    return str(server.get(run_path("d", "r") + "/taskInstances/t/why"))


def test_a_try_in_a_pod_shows_where_it_runs(start, kubelet):
    begin(server := start())
    _, pid = at_work(server, kubelet)
    until(lambda: server.instances("d")["t"]["pid"] == pid)
    server.open_gate("go")
    assert server.finish("d") == "success"
    shown = server.instances("d")["t"]
    # A real Pod's host name is the Pod's name.
    assert (shown["worker"], shown["hostname"], shown["pid"]) == (gethostname(), gethostname(), pid)


def test_tasks_run_in_pods_with_logs_and_xcoms_and_light_ones_stay_local(start, namespace, kubelet):
    server = start()
    kubelet.images.add("other:1")
    server.define(
        "My_DAG.v2",
        """
        with DAG("My_DAG.v2"):
            @task(executor_config={"image": "other:1", "resources": {"limits": {"memory": "3Gi"}}})
            def extract():
                print("from a Pod")
                gate("go")
                return [1, 2]
            @task
            def double(x):
                return 2 * x
            @task(executor="local")
            def total(xs):
                return sum(xs)
            total(double.expand(x=extract()))
        """,
    )
    run_id = "manual__2026-01-01T00:00:00+00:00"
    server.trigger("My_DAG.v2", run_id)
    until(lambda: server.states("My_DAG.v2", run_id).get("extract") == "running")
    until(lambda: "from a Pod" in server.log("My_DAG.v2", "extract", run_id), "the live log")
    server.open_gate("go")
    assert server.finish("My_DAG.v2", run_id) == "success"
    until(lambda: not namespace.pods(), "the Pods to be deleted")
    assert server.xcom("My_DAG.v2", "total", run_id) == 6
    assert "from a Pod" in server.log("My_DAG.v2", "extract", run_id)
    workers = [pod["spec"]["containers"][0] for pod in kubelet.started.values()]
    asked = [(one["image"], one["resources"]["limits"]["memory"]) for one in workers]
    assert asked == [("other:1", "3Gi"), ("slipstream:test", "2Gi"), ("slipstream:test", "2Gi")]


def test_a_task_that_raises_is_retried_in_a_new_pod_and_fails_with_its_own_error(start, namespace, kubelet):
    server = start()
    server.define(
        "d",
        """
        with DAG("d"):
            @task(retries=1, retry_delay=0)
            def t(ti):
                raise ValueError(f"no rows in try {ti.try_number}")
            t() >> EmptyOperator(task_id="after")
        """,
    )
    assert server.run("d") == "failed"
    assert server.states("d") == {"t": "failed", "after": "upstream_failed"}
    assert "ValueError: no rows in try 2" in server.instances("d")["t"]["reason"]
    assert "no rows in try 1" in server.log("d", "t", try_number=1)
    until(lambda: not namespace.pods(), "the Pods to be deleted")
    assert len(kubelet.started) == 2


def test_a_quota_a_missing_node_and_a_missing_image_each_show_while_the_task_waits(start, namespace, kubelet):
    server = start()
    server.open_gate("go")
    with namespace.quota_used_up():
        begin(server, {"KubernetesExecutor": {"image": "late:1", "node_selectors": {"gpu": "yes"}}})
        shows(server, "queued", "exceeded quota: team")
        assert "exceeded quota: team" in why(server)
    shows(server, "queued", "cannot be scheduled (Unschedulable): 0/1 nodes are available")
    assert "0/1 nodes are available" in why(server)
    kubelet.labels["gpu"] = "yes"
    shows(server, "queued", "cannot pull the image late:1 (ErrImagePull)")
    assert "ErrImagePull" in why(server)
    kubelet.images.add("late:1")
    assert server.finish("d") == "success"
    assert (server.xcom("d", "t"), server.instances("d")["t"]["reason"]) == (1, None)


@pytest.mark.parametrize(
    ("failure", "reason"),
    [
        ("run_out_of_memory", "ran out of memory (OOMKilled)"),
        pytest.param(
            "evict_for_pressure",
            "was evicted (Evicted): The node was low on resource: memory.",
            marks=pytest.mark.large,
        ),
        ("drain", "was evicted (EvictionByEvictionAPI)"),
    ],
)
def test_a_pod_that_is_killed_fails_its_try_with_the_reason(start, namespace, kubelet, failure, reason):
    server = start()
    begin(server)
    name, pid = at_work(server, kubelet)
    (namespace.evict if failure == "drain" else getattr(kubelet, failure))(name)
    shows(server, "failed", reason)
    assert not is_alive(pid)
    until(lambda: not namespace.pods())


def test_a_pod_that_is_deleted_before_it_starts_costs_no_try(start, namespace, kubelet):
    server = start()
    server.open_gate("go")
    begin(server, {"image": "late:1"})
    shows(server, "queued", "ErrImagePull")
    with kubelet.lock:
        namespace.delete(*namespace.names(), force=True)
        kubelet.images.add("late:1")
    assert server.finish("d") == "success"
    assert server.xcom("d", "t") == 1


@pytest.mark.large
def test_a_force_deleted_pod_is_left_to_its_lease(start, namespace, kubelet):
    server = start("--lease-seconds=8")
    begin(server, retries=1)
    name, _ = at_work(server, kubelet)
    kubelet.abandon(name)
    namespace.delete(name, force=True)
    until(lambda: server.sql("SELECT FROM attempt WHERE state IS NULL AND error LIKE '%was deleted'"))
    server.open_gate("go")
    assert server.finish("d") == "success"
    assert len(server.journal()) == 1


@pytest.mark.large
def test_a_pod_that_is_refused_as_invalid_fails_its_try(start):
    server = start()
    begin(server, {"resources": {"requests": {"memory": "2Gi"}, "limits": {"memory": "1Gi"}}})
    shows(server, "failed", "must be less than or equal to memory limit")


@pytest.mark.large
def test_tasks_wait_while_a_permission_is_missing(start, namespace):
    namespace.allow("list", "watch")
    server = start()
    server.open_gate("go")
    begin(server)
    until(lambda: "may not create or delete Pods" in why(server))
    namespace.allow("create", "delete", "list", "watch")
    assert server.finish("d") == "success"


def test_clearing_stops_the_task_in_its_pod_before_the_next_begins(start, namespace, kubelet):
    server = start()
    begin(server)
    first, pid = at_work(server, kubelet)
    server.call("POST", run_path("d", "r") + "/clear", {"dry_run": False})
    second, _ = at_work(server, kubelet, 2)
    assert not is_alive(pid)
    until(lambda: namespace.names() == [second] != [first])
    server.open_gate("go")
    assert server.finish("d") == "success"


@pytest.mark.large
def test_a_pod_is_adopted_after_the_server_is_killed(start, namespace, kubelet):
    server = start()
    begin(server, retries=1)
    at_work(server, kubelet)
    server.stop(signal.SIGKILL)
    start()
    server.open_gate("go")
    assert server.finish("d") == "success"
    until(lambda: not namespace.pods())
    assert (len(server.journal()), len(kubelet.started)) == (1, 1)


@pytest.mark.large
def test_a_standby_that_shares_only_the_logs_takes_over_the_pods(start, server, namespace, kubelet, tmp_path):
    """The homes are laid out as in the manifests. Pods reach the standby, as they may through the Service."""
    (tmp_path / "leader/home").mkdir(parents=True)
    (server.home / "logs").mkdir(parents=True)
    (tmp_path / "leader/home/logs").symlink_to(server.home / "logs")
    (tmp_path / "leader/dags").symlink_to(server.dags)
    with Server(tmp_path / "leader", server.database_url) as leader:
        start("--secret-key=the same on both", on=leader, listen=None)
        start("--secret-key=the same on both")
        begin(server)
        name, _ = at_work(server, kubelet)
        leader.kill_everything()
    kubelet.run_out_of_memory(name)
    shows(server, "failed", "OOMKilled")
    until(lambda: not namespace.pods())
