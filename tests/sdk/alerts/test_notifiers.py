"""Notifiers, and the callbacks of deadlines."""

import sys
from datetime import UTC, datetime, timedelta

import pytest

from slipstream.core.dag.spec import Deadline
from slipstream.protocol.jobs import CallbackJob
from slipstream.sdk.execution import run_callbacks
from slipstream.sdk.unsupported import UnsupportedError
from tests.sdk.rig import CODE, DATE, MODULE, run_info, spec_of

PRELUDE = """
from datetime import datetime, timedelta
from airflow.sdk import *

heard = []

class Chat(BaseNotifier):
    template_fields = ("text",)

    def __init__(self, text):
        self.text = text

    def notify(self, context):
        heard.append(self.text)

class AsyncChat(Chat):
    notify = BaseNotifier.notify

    async def async_notify(self, context):
        heard.append(self.text)

def plain(word):
    heard.append(word)

async def timed(context):
    heard.append(context["deadline"]["deadline_time"])
"""


def heard():
    return sys.modules[MODULE].heard


def test_a_notifier_is_rendered_anew_for_each_call_with_the_dags_macros(rig):
    (dag,) = rig.load(f"""{PRELUDE}
with DAG("d", user_defined_macros={{"team": "ops"}}):
    chats = [kind("{{{{ team }}}} {{{{ run_id }}}} {{{{ exception }}}}") for kind in (Chat, AsyncChat)]
    task(lambda: int("{{{{ 1 }}}}"), task_id="t", on_failure_callback=chats)()
""")
    rig.attempt(dag, "t", run_id="one")
    rig.attempt(dag, "t", run_id="two")
    error = "invalid literal for int() with base 10: '{{ 1 }}'"
    assert heard() == [f"ops {run_id} {error}" for run_id in ("one", "one", "two", "two")]


@pytest.mark.parametrize(
    ("callback", "expected"),
    [
        ("SyncCallback(plain, {'word': 'late'})", "late"),
        (f"SyncCallback('{MODULE}.plain', kwargs={{'word': 'late'}})", "late"),
        ("AsyncCallback(timed)", DATE + timedelta(hours=1)),
        ("AsyncCallback(Chat, {'text': '{{ dag_run.dag_id }}'})", "d"),
        ("SyncCallback(AsyncChat, {'text': '{{ dag_run.logical_date }}'})", "2024-03-10T06:30:00Z"),
    ],
)
def test_a_missed_deadline_calls_its_callback(rig, callback, expected):
    alert = f"DeadlineAlert(DeadlineReference.DAGRUN_LOGICAL_DATE, timedelta(hours=1), {callback})"
    (dag,) = rig.load(f"{PRELUDE}dag = DAG('d', deadline={alert})")
    due_at = DATE + timedelta(hours=1)
    job = CallbackJob(
        id="job", code=CODE, run=run_info(dag), task=None, kind="deadline", reason="0", due_at=due_at
    )
    assert run_callbacks(dag, job).state == "success"
    assert heard() == [expected]


def test_a_fixed_deadline_is_stored_in_utc(rig):
    reference = "DeadlineReference.FIXED_DATETIME(datetime.fromisoformat('2030-01-01T09:00+09:00'))"
    alert = f"DeadlineAlert({reference}, timedelta(minutes=-1), SyncCallback(plain))"
    (dag,) = rig.load(f"{PRELUDE}dag = DAG('d', deadline=[{alert}])")
    assert spec_of(dag).deadlines == (Deadline("fixed", -60, datetime(2030, 1, 1, tzinfo=UTC)),)


def test_another_deadline_reference_is_refused_by_name(rig):
    with pytest.raises(UnsupportedError, match="AVERAGE_RUNTIME"):
        rig.load(f"{PRELUDE}DeadlineReference.AVERAGE_RUNTIME()")
