import json
from datetime import timedelta
from textwrap import dedent, indent

import pytest

from slipstream.core.waits import ForAnswer, ForTime, ForTrigger
from slipstream.protocol.calls import Answer, AskPerson
from tests.sdk import waiting_rig
from tests.sdk.waiting_rig import NOW, returned

waits = waiting_rig.waits

DEFERRING = """
import asyncio
from datetime import timedelta
from decimal import Decimal
from slipstream import *

class Own(BaseTrigger):
    def __init__(self, amount):
        self.amount = amount
    def serialize(self):
        return "my_dags.file.Own", {"amount": self.amount}
    async def cleanup(self):
        print("cleaned up")
    async def run(self):
BODY

class Deferring(BaseOperator):
    def execute(self, context):
        self.defer(ARGUMENTS, method_name="done")
    def done(self, context, event, **kept):
        return event, kept

dag = DAG("d")
Deferring(task_id="t", dag=dag)
"""


def deferring(waits, body="yield", arguments="trigger=Own(Decimal('1.5'))"):
    return waits.load(DEFERRING.replace("BODY", indent(body, " " * 8)).replace("ARGUMENTS", arguments))[0]


def test_a_users_trigger_is_made_again_and_its_first_event_reaches_the_method(waits, capsys):
    body = "yield TriggerEvent(str(self.amount * 2))\nyield TriggerEvent('second')"
    dag = deferring(waits, body, "trigger=Own(Decimal('1.5')), kwargs={'pair': (1, b'x')}")
    assert isinstance(waits.begin(dag).wait, ForTrigger)
    assert waits.wake().wait == ForTime(until=NOW, deferred=True, about="its turn to go on")
    assert "cleaned up" in capsys.readouterr().out
    assert returned(waits.wake()) == ("3.0", {"pair": (1, b"x")})


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("raise OSError('no route')\nyield", "TaskDeferralError: Trigger failure: OSError: no route"),
        ("return\nyield", "Own ended without an event"),
        ("yield 'done'", "must yield a TriggerEvent"),
        ("yield TriggerEvent(object())", "while storing the trigger's event"),
        ("await asyncio.Event().wait()\nyield", "TaskDeferralTimeout"),
    ],
)
def test_a_trigger_that_goes_wrong_is_cleaned_up_and_fails_the_try(waits, capsys, body, complaint):
    outcome = waits.finish(deferring(waits, body, "trigger=Own(1), timeout=0.2"))
    assert complaint in outcome.error and not outcome.final
    assert "cleaned up" in capsys.readouterr().out


@pytest.mark.parametrize("state", ["success", "failed", "skipped"])
def test_an_event_can_end_the_task_without_its_method(waits, state):
    outcome = waits.finish(deferring(waits, f"yield Task{state.title()}Event(xcoms={{'rows': 3}})"))
    assert (outcome.state, outcome.xcoms) == (state, {})
    assert waits.xcoms["run", "t", "rows"] == "3"


def test_kwargs_that_cannot_be_stored_fail_the_try_at_once(waits):
    outcome = waits.begin(deferring(waits, arguments="trigger=Own(1), kwargs={'lock': object()}"))
    assert "while storing the kwargs for done" in outcome.error


def test_a_built_in_trigger_needs_no_watching_process(waits):
    moment = NOW + timedelta(hours=3)
    wait = waits.begin(deferring(waits, arguments="trigger=TimeDeltaTrigger(timedelta(hours=3))")).wait
    assert isinstance(wait, ForTime) and wait.deferred and wait.until == moment
    assert returned(waits.wake(3 * 3600)) == (moment, {})


def asking(waits, operator):
    source = f"""
        from datetime import timedelta
        from slipstream import *
        with DAG("d", params={{"of_dag": 1}}) as dag:
            {operator} >> [EmptyOperator(task_id="a"), EmptyOperator(task_id="b")]
            dag.get_task("a") >> EmptyOperator(task_id="c")
    """
    return waits.load(dedent(source))[0]


def answer(*chosen, **params):
    return Answer(chosen=chosen, params=json.dumps(params), by="admin", at=NOW)


def test_a_question_is_rendered_announced_once_and_returns_its_answer(waits, capsys):
    operator = "HITLEntryOperator(task_id='t', subject='For {{ ds }}?', params={'n': Param(1, type='integer')}, notifiers=[lambda c: print('told')])"
    assert isinstance(waits.begin(asking(waits, operator)).wait, ForAnswer)
    question = next(call for call in waits.calls if isinstance(call, AskPerson))
    assert (question.subject, question.options, list(json.loads(question.params))) == (
        "For 2024-03-10?",
        ("OK",),
        ["n"],
    )
    assert waits.wake().state == "waiting"
    waits.answer = answer("OK", n=5.0)
    result = returned(waits.wake())
    assert type(result["params_input"]["n"]) is int
    assert result == {
        "chosen_options": ["OK"],
        "params_input": {"n": 5},
        "responded_at": NOW,
        "responded_by_user": {"id": "admin", "name": "admin"},
    }
    assert capsys.readouterr().out.count("told") == 1


@pytest.mark.parametrize(
    ("operator", "chosen", "state", "skips"),
    [
        ("ApprovalOperator(", "Approve", "success", ""),
        ("ApprovalOperator(", "Reject", "success", "ab"),
        ("ApprovalOperator(ignore_downstream_trigger_rules=True,", "Reject", "success", "abc"),
        ("ApprovalOperator(fail_on_reject=True,", "Reject", "failed", ""),
        ("ApprovalOperator(defaults='Reject', response_timeout=timedelta(hours=1),", None, "success", "ab"),
        ("ApprovalOperator(defaults='Approve', execution_timeout=timedelta(hours=1),", None, "success", ""),
        ("ApprovalOperator(response_timeout=timedelta(hours=1),", None, "failed", ""),
        (
            "HITLBranchOperator(options=['a', 'Other'], options_mapping={'Other': 'b'},",
            "Other",
            "success",
            "a",
        ),
    ],
)
def test_an_answer_or_the_timeout_decides_what_follows(waits, operator, chosen, state, skips):
    waits.begin(asking(waits, f"{operator} task_id='t', subject='?')"))
    waits.answer = chosen and answer(chosen)
    outcome = waits.wake(3600)
    assert (outcome.state, outcome.skips) == (state, tuple(skips))


@pytest.mark.parametrize("base", ["https://example.com/s", ""])
def test_a_notifier_gets_a_link_to_the_question_even_with_no_server(waits, monkeypatch, capsys, base):
    monkeypatch.delenv("SLIPSTREAM_BASE_URL", raising=False)
    if base:
        monkeypatch.setenv("SLIPSTREAM_BASE_URL", f"{base}/")
    tell = "lambda context: print(HITLOperator.generate_link_to_ui_from_context(context=context))"
    outcome = waits.begin(asking(waits, f"ApprovalOperator(task_id='t', subject='?', notifiers={tell})"))
    assert outcome.state == "waiting"
    assert f"{base}/dags/d/runs/run/tasks/t/required_actions?map_index=-1" in capsys.readouterr().out.split()
