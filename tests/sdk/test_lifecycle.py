"""A try as a subclass sees it: template files, the context, the log, retries and its first deferral."""

import asyncio
import copy
import json
import logging
import pickle
from datetime import timedelta

import msgspec
import pytest

from slipstream import DAG, BaseOperator, BashOperator, Context, task, task_group
from slipstream.core.scheduling.outcomes import Attempt, result_of
from slipstream.core.states import TaskState
from slipstream.protocol.calls import FindPreviousRun
from slipstream.protocol.jobs import TaskJob
from slipstream.sdk.exceptions import AirflowTaskTerminated
from slipstream.sdk.execution import execute
from slipstream.sdk.storage import ObjectStoragePath
from slipstream.sdk.triggers.base import StartTriggerArgs
from tests.sdk.rig import CODE, DATE, run_info, spec_of, try_info
from tests.sdk.waiting_rig import NOW, returned, waits  # noqa: F401


class Submit(BaseOperator):
    template_fields = ("body",)
    template_ext = (".json",)

    def __init__(self, body=None, **kwargs):
        super().__init__(**kwargs)
        self.body = body

    def execute(self, context):
        return self.body


class Parsing(Submit):
    def prepare_template(self):
        self.body = [json.loads(each) for each in self.body]


class Replacing(Submit):
    def render_template_fields(self, context, jinja_env=None):
        self.body = self.body.replace("run", "id", 1)
        super().render_template_fields(context, jinja_env)


def at_index(dag, task_id, index):
    info = msgspec.structs.replace(try_info(task_id), map_index=index)
    return returned(execute(dag, TaskJob(id="job", code=CODE, run=run_info(dag), task=info))[0])


def test_a_subclass_finds_the_content_of_a_template_file_in_its_field(rig):
    (rig.folder / "job.json").write_text('{"run": "{{ run_id }}"}')
    with DAG("d", template_searchpath=rig.folder) as dag:
        Parsing(task_id="parse", body=["job.json", "1"])
        Replacing(task_id="replace", body="job.json")
        Replacing(task_id="absent", body="absent.json")
        Parsing.partial(task_id="mapped").expand(body=["job.json"])
    assert rig.result(dag, "parse") == [{"run": "run"}, 1]
    assert rig.result(dag, "replace") == '{"id": "run"}'
    assert "no template file 'absent.json'" in rig.error(dag, "absent")
    assert at_index(dag, "mapped", 0) == '{"run": "run"}'
    assert dag.get_task("parse").body == ["job.json", "1"]


def test_a_resolved_script_still_runs_as_a_file(rig):
    class Prepared(BashOperator):
        def prepare_template(self):
            self.bash_command += " done"

    (rig.folder / "job.sh").write_text('test -f "$0" && test "${BASH_SOURCE[0]}" && echo')
    with DAG("d", template_searchpath=rig.folder) as dag:
        Prepared(task_id="t", bash_command="job.sh")
    assert rig.result(dag, "t") == "done"


def test_a_field_may_hold_a_function_or_a_path(rig):
    with DAG("d") as dag:
        Submit(task_id="function", body=lambda context, jinja_env: context["ds"] + " {{ ds }}")
        task(str, task_id="path")(ObjectStoragePath("file:///in/{{ ds }}/a"))
    assert rig.results(dag) == {"function": "2024-03-10 {{ ds }}", "path": "file:///in/2024-03-10/a"}


def test_a_mapped_task_has_its_dags_params_as_they_were_when_it_was_made(rig):
    tables = ["a"]
    with DAG("d", params={"tables": tables, "size": 1}) as dag:
        Submit.partial(task_id="t", body="{{ params }}").expand(params=[{"size": 2}])
    tables.append("b")
    assert at_index(dag, "t", 0) == "{'tables': ['a'], 'size': 2}"


def test_a_mapped_groups_argument_has_its_default(rig):
    @task_group
    def group(a, b="default"):
        Submit(task_id="t", body=[a, b])

    with DAG("d") as dag:
        group.expand_kwargs([{"a": 1, "b": None}, {"a": 2}])
    assert [at_index(dag, "group.t", index) for index in (0, 1)] == [[1, None], [2, "default"]]


@pytest.mark.parametrize("dialect", ["airflow2", "airflow3"])
def test_hooks_that_yield_are_run(rig, dialect):
    called = []

    def hook(*arguments):
        called.append(len(arguments))
        yield

    with DAG("d") as dag:
        Submit(task_id="t", pre_execute=hook, post_execute=hook)
    rig.result(dag, "t", dialect=dialect)
    assert called == [1, 2]


def test_an_operator_can_have_its_fields_shown_as_it_left_them(rig):
    class Filling(Submit):
        overwrite_rtif_after_execution = True

        def execute(self, context):
            self.body = "filled"

    with DAG("d") as dag:
        Filling(task_id="t", body="empty")
    assert json.loads(rig.attempt(dag, "t").rendered) == {"body": "filled"}


def test_the_context_is_a_dict_whose_values_stay_lazy(rig):
    class Audit(BaseOperator):
        def execute(self, context):
            merged = context | {"extra": 1}
            assert isinstance(context, dict)
            assert (merged["extra"], merged["ds"], "extra" in context) == (1, "2024-03-10", False)
            assert not any(isinstance(call, FindPreviousRun) for call in rig.calls)
            assert copy.deepcopy(context)["ti"].task_id == pickle.loads(pickle.dumps(Context(a="t")))["a"]
            keys = list(context)
            assert list(json.loads(json.dumps(context, default=str))) == list(reversed(context))[::-1] == keys
            assert list({**context}) == list({} | context) == list(dict(context)) == keys
            assert (context.pop("ds"), context.get("ds"), len(context)) == ("2024-03-10", None, len(keys) - 1)
            assert context.setdefault("ts", "other") == DATE.isoformat()

    with DAG("d") as dag:
        Audit(task_id="t")
    rig.result(dag, "t", dialect="airflow3")


def test_an_encoder_that_would_see_only_part_of_the_context_is_refused(rig):
    class Audit(BaseOperator):
        def execute(self, context):
            for each in (context, context.copy(), copy.deepcopy(context)):
                with pytest.raises(TypeError, match=r"dict\(context\)"):
                    msgspec.json.encode(each, enc_hook=str)
            whole = json.loads(msgspec.json.encode(dict(context), enc_hook=str))
            assert (whole["ds"], len(whole)) == ("2024-03-10", len(context))
            del context["run_id"]
            assert json.loads(json.dumps(context, default=str)).keys() == whole.keys() - {"run_id"}

    with DAG("d") as dag:
        Audit(task_id="t")
    rig.result(dag, "t")


@pytest.mark.parametrize(
    ("fields", "shown"),
    [
        ({"password": b"hunter2"}, "password=***"),
        ({"rest": {"token": "abcde-and-more", "secret": "abcde"}}, "rest={'token': '***', 'secret': '***'}"),
        # The server masks what it knows to be secret, and so must find it whole.
        ({"rest": {"max_tokens": 1, "note": "known-1-value"}}, "'note': 'known-1-value'"),
    ],
)
def test_a_logs_fields_show_no_piece_of_a_secret(caplog, fields, shown):
    Submit(task_id="t").log.warning("sent", **fields)
    assert shown in caplog.messages[0]


def test_the_log_takes_fields_and_is_a_standard_logger(caplog):
    log = Submit(task_id="t").log
    with caplog.at_level(logging.INFO):
        log.info("loaded %d%%", 3, table="a%b", level=2)
        log.bind(a=1, b=2).unbind("b").warning(event="100%", password="hunter2", rest={"api_key": "k3y-k3y"})
        asyncio.run(log.ainfo("awaited", a=1))
        log.debug("hidden", a=1)
        log.log(logging.ERROR, "%(a)s", {"a": 1}, extra={"origin": "here"})
    assert caplog.messages == [
        "loaded 3% table=a%b level=2",
        "100% a=1 password=*** rest={'api_key': '***'}",
        "awaited a=1",
        "1",
    ]
    assert (caplog.records[-1].origin, caplog.records[0].pathname) == ("here", __file__)
    assert log is logging.getLogger(log.name)


def test_in_airflow3_a_file_can_append_to_a_tasks_callbacks(rig):
    called = []
    with DAG(
        "d", dialect="airflow3", default_args={"on_execute_callback": lambda _: called.append(1)}
    ) as dag:
        plain, mapped = Submit(task_id="plain"), Submit.partial(task_id="mapped").expand(body=[1])
    plain.on_execute_callback.append(lambda _: called.append(2))
    mapped.on_execute_callback.append(lambda _: called.append(3))
    rig.result(dag, "plain")
    at_index(dag, "mapped", 0)
    assert (called, plain.on_failure_callback) == ([1, 2, 1, 3], [])


def lower_max_tries(ti):
    ti.max_tries = 0


def raise_max_tries(ti):
    ti.max_tries = 9


def drop_retries(ti):
    ti.task.retries = 0


def terminate(ti):
    raise AirflowTaskTerminated


@pytest.mark.parametrize(
    ("act", "dialect", "try_number", "state"),
    [
        (lower_max_tries, "airflow2", 1, TaskState.UP_FOR_RETRY),
        (raise_max_tries, "airflow2", 2, TaskState.FAILED),
        (drop_retries, "airflow2", 1, TaskState.FAILED),
        (drop_retries, "airflow3", 1, TaskState.UP_FOR_RETRY),
        (terminate, "airflow2", 1, TaskState.UP_FOR_RETRY),
        (terminate, "airflow3", 1, TaskState.FAILED),
    ],
)
def test_the_callback_agrees_with_the_servers_state(rig, monkeypatch, act, dialect, try_number, state):
    monkeypatch.setattr("slipstream.sdk.runtime.interruptions.was_interrupted", False)
    called = []

    def fail(ti):
        act(ti)
        raise ValueError

    with DAG("d") as dag:
        task(
            fail,
            retries=1,
            on_retry_callback=lambda _: called.append(TaskState.UP_FOR_RETRY),
            on_failure_callback=lambda _: called.append(TaskState.FAILED),
        )()
    outcome = rig.attempt(dag, "fail", dialect=dialect, try_number=try_number)
    attempt = Attempt("id", spec_of(dag).tasks[0], TaskState.RUNNING, try_number, 1)
    assert called == [result_of(attempt, outcome, DATE).state] == [state]


class Wait(BaseOperator):
    template_fields = ("target_time",)
    start_from_trigger = True

    def __init__(self, target_time, limit=None, **kwargs):
        super().__init__(**kwargs)
        self.target_time = target_time
        self.start_trigger_args = StartTriggerArgs(
            trigger_cls="airflow.triggers.temporal.DateTimeTrigger",
            trigger_kwargs={"target_time": target_time},
            next_method="done",
            next_kwargs={"label": "at"},
            timeout=limit,
        )

    def done(self, context, label, event):
        return f"{label} {event.isoformat()}"


def test_a_task_that_starts_from_its_trigger_needs_no_execute_method(waits):  # noqa: F811
    steps = []
    with DAG("d") as dag:
        Wait(task_id="t", target_time="{{ macros.ds_add(ds, 2) }}", pre_execute=steps.append)
        Wait(task_id="late", target_time="2030-01-01", limit=timedelta(hours=1))
    assert (waits.begin(dag).wait.until, steps) == (NOW + timedelta(hours=12), [])
    assert returned(waits.wake(12 * 3600)) == "at 2024-03-12T00:00:00+00:00"
    assert len(steps) == 1
    assert "Trigger timeout" in waits.finish(dag, "late").error
