"""The parts of the SDK that exist for providers, used the way that providers use them."""

import os
import pickle
import signal
import subprocess
import sys
import time

import pytest

from slipstream.sdk.exceptions import AirflowTaskTimeout
from slipstream.sdk.providers.containers import write_python_script
from slipstream.sdk.providers.utilities import add_deprecated_classes, patch_environ, timeout

POD = """
    from airflow.sdk import DAG, BaseOperator

    class KubernetesPodOperator(BaseOperator):
        __module__ = "airflow.providers.cncf.kubernetes.operators.pod"
        template_fields = ("cmds", "arguments")

        def __init__(self, cmds, arguments, **kwargs):
            super().__init__(**kwargs)
            self.cmds, self.arguments = cmds, arguments

        def execute(self, context):
            return self.arguments

    with DAG("d"):
        KubernetesPodOperator(task_id="shell", cmds=["/bin/sh", "-c"], arguments=["echo {{ params.name }}"])
        KubernetesPodOperator(task_id="direct", cmds=["echo"], arguments=["{{ params.name }}"])
"""


def test_a_pods_arguments_are_code_only_if_a_shell_reads_them(rig):
    (dag,) = rig.load(POD)
    assert rig.result(dag, "shell", conf={"name": "north"}) == ["echo north"]
    assert "would become code" in rig.error(dag, "shell", conf={"name": "a; b"})
    assert rig.result(dag, "direct", conf={"name": "a; b"}) == ["a; b"]


def test_a_conf_adds_no_option_to_a_pods_arguments(rig):
    (dag,) = rig.load(POD)
    assert "would add an option" in rig.error(dag, "shell", conf={"name": "a --all"})
    assert "would add an option" in rig.error(dag, "direct", conf={"name": "--all"})
    assert rig.result(dag, "direct", conf={"name": "a --all"}) == ["a --all"]


def test_a_containers_script_calls_the_function_without_its_task_decorator(rig, tmp_path):
    (dag,) = rig.load("""
        from airflow.sdk import DAG, task

        with DAG("d"):
            @task.python(
                retries=1,
            )
            def joined(first: Unknown if False else str, last):
                return {"text": f'''{first}
        {last}'''}

            joined("a", last="b")
    """)
    source = dag.get_task("joined").get_python_source()
    script, given, result = (tmp_path / name for name in ("script.py", "in", "out"))
    names = {"pickling_library": "pickle", "python_callable": "joined", "python_callable_source": source}
    write_python_script(names, str(script))
    given.write_bytes(pickle.dumps({"args": ["a"], "kwargs": {"last": "b"}}))
    subprocess.run([sys.executable, "-I", script, given, result, "none", result], check=True)
    assert pickle.loads(result.read_bytes()) == {"text": "a\nb"}


def test_a_providers_timeout_leaves_the_tasks_own_running():
    with timeout(500):
        with pytest.raises(AirflowTaskTimeout, match="inner"), timeout(0.01, "inner"):
            time.sleep(60)
        assert signal.getitimer(signal.ITIMER_REAL)[0] > 0
    with pytest.raises(AirflowTaskTimeout, match="outer"), timeout(0.01, "outer"), timeout(50, "inner"):
        time.sleep(60)


def test_a_patched_environment_is_restored(monkeypatch):
    monkeypatch.setenv("KEPT", "old")
    with patch_environ({"KEPT": "new", "ADDED": "new"}):
        assert os.environ["KEPT"] == os.environ["ADDED"] == "new"
    assert (os.environ["KEPT"], os.environ.get("ADDED")) == ("old", None)


def test_a_class_that_a_provider_has_moved_is_found_in_its_former_module(rig):
    add_deprecated_classes({"former": {"Path": "pathlib.PurePath"}}, "airflow")
    names = {}
    exec("from airflow.former import Path", names)
    assert names["Path"].__name__ == "PurePath"
