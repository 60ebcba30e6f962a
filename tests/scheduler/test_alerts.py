"""Callbacks, mail, SLAs and deadlines through a real server."""

import pytest

from tests.support.mailbox import mail_server
from tests.support.server import until

KILLED = """
    def on(kind):
        def callback(context):
            note(f"{kind} {context['ti'].try_number}")
        return callback

    with DAG("killed"):
        @task(retries=1, retry_delay=timedelta(0), on_retry_callback=on("retry"),
              on_failure_callback=on("failure"), email="ops@example.com")
        def victim():
            os.kill(os.getpid(), signal.SIGKILL)
        victim()
"""


@pytest.fixture
def mailbox():
    with mail_server() as box:
        yield box


def wait_for_callbacks(server):
    until(lambda: not server.sql("SELECT FROM callback"), "the end of all callbacks")


def test_a_killed_task_gets_one_retry_alert_and_one_failure_alert(server, mailbox):
    server.start(**mailbox.settings).define("killed", KILLED)
    assert server.run("killed") == "failed"
    wait_for_callbacks(server)
    assert sorted(server.journal()) == ["failure 2", "retry 1"]
    retry, failure = sorted(mailbox, key=lambda message: "Try 2" in message.html)
    assert "[up_for_retry]" in retry["Subject"] and "Try 1 out of 2" in retry.html
    assert "[failed]" in failure["Subject"] and "SIGKILL" in failure.html
    assert f"{server.port}/dags/killed/runs/r/tasks/victim?try_number=2" in failure.html
    assert failure.recipients == ["ops@example.com"]


def test_callbacks_that_were_committed_but_not_yet_called_survive_a_power_cut(server):
    # After a try has died, the file's top level holds back the process that is to call its callback.
    source = """
    if is_open("died") and not is_open("again"):
        note("held")
        gate("again")
    """ + KILLED.replace("os.kill(", 'Path(os.environ["SCRATCH"], "gate-died").touch(); os.kill(')
    server.start().define("killed", source.replace("timedelta(0)", "timedelta(seconds=2)"))
    server.trigger("killed")
    until(lambda: server.sql("SELECT FROM callback") and "held" in server.journal(), "a pending callback")
    server.kill_everything()
    assert set(server.journal()) == {"held"}
    server.open_gate("again")
    assert server.start().finish("killed") == "failed"
    wait_for_callbacks(server)
    assert sorted(line for line in server.journal() if line != "held") == ["failure 2", "retry 1"]


def test_a_missed_sla_calls_back_and_mails_once(server, mailbox):
    server.start(**mailbox.settings).define(
        "slow",
        """
        def missed(dag, task_list, blocking_task_list, slas, blocking_tis):
            note(f"{dag.dag_id} {[sla.task_id for sla in slas]} {[ti.task_id for ti in blocking_tis]}")

        today = datetime(2024, 1, 1)
        with DAG("slow", schedule="@daily", start_date=today, end_date=today, catchup=True,
                 is_paused_upon_creation=False, sla_miss_callback=missed):
            @task(sla=timedelta(hours=1), email=["ops@example.com"])
            def late():
                gate("end")
            late()
        """,
    )
    (message,) = until(lambda: mailbox, "the mail")
    assert message["Subject"] == "[airflow] SLA miss on DAG=slow"
    assert "late on 2024-01-01T00:00:00+00:00" in message.html
    server.open_gate("end")
    server.finish_runs("slow", 1)
    wait_for_callbacks(server)
    assert (server.journal(), len(mailbox)) == (["slow ['late'] ['late']"], 1)


def test_a_deadlines_callback_is_told_when_it_fell_due_however_late_it_is_called(server):
    server.start().define(
        "overdue",
        """
        tell = SyncCallback(lambda context: note(context["deadline"]["deadline_time"].timestamp()))
        with DAG("overdue", deadline=DeadlineAlert(DeadlineReference.DAGRUN_QUEUED_AT, timedelta(hours=-1), tell)):
            EmptyOperator(task_id="t")
        """,
        "from slipstream import *\n",
    )
    server.trigger("overdue")
    (told,), ((due_at,),) = (
        until(server.journal, "the alert"),
        server.sql("SELECT queued_at - interval '1 h' FROM run"),
    )
    assert float(told) == pytest.approx(due_at.timestamp(), abs=60)


def test_only_a_missed_deadline_calls_back_and_only_once(server):
    server.start("--grace-seconds=0").define(
        "due",
        """
        async def tell(what, context):
            note(f"{what} {context['dag_run']['dag_run_id']}")

        def after(what, **interval):
            callback = AsyncCallback(tell, {"what": what})
            return DeadlineAlert(DeadlineReference.DAGRUN_QUEUED_AT, timedelta(**interval), callback)

        with DAG("due", deadline=[after("generous", days=1), after("tight", seconds=0.2)]):
            task(lambda: gate("end"), task_id="work")()
        """,
        "from airflow.sdk import DAG, AsyncCallback, DeadlineAlert, DeadlineReference, task\n",
    )
    server.trigger("due")
    until(server.journal, "the alert")
    wait_for_callbacks(server)
    server.stop()
    server.start().open_gate("end")
    assert server.finish("due") == "success"
    wait_for_callbacks(server)
    assert server.journal() == ["tight r"]


def test_an_alert_masks_a_secret_that_came_in_the_conf(server, mailbox):
    source = """
        with DAG("sent"):
            @task(email="ops@example.com")
            def fails(dag_run):
                raise ValueError("got " + dag_run.conf["k"])
            fails()
    """
    server.start(**mailbox.settings).define("sent", source)
    server.call("POST", "/variables", {"key": "token", "value": "a-made-up-secret"}, 201)
    server.call("DELETE", "/variables/token", status=204)
    assert server.run("sent", conf={"k": "a-made-up-secret"}) == "failed"
    (mail,) = until(lambda: list(mailbox))
    assert "got ***" in mail.html and "made-up" not in mail.html
