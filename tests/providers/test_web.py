"""The HTTP, Slack and SMTP providers, on local servers."""

import base64
import json

import pytest

from tests.providers import systems
from tests.providers.kit import Flow, connect
from tests.providers.systems import LOGIN, PASSWORD
from tests.support.mailbox import mail_server
from tests.support.server import free_port, until

HTTP = """
from airflow.providers.http.operators.http import HttpOperator
from airflow.providers.http.sensors.http import HttpSensor
"""


def reach(live, port):
    fields = {"conn_type": "http", "host": "127.0.0.1", "login": LOGIN, "password": PASSWORD}
    return connect(live, fields | {"port": port})


@pytest.fixture
def web():
    with systems.web_server() as server:
        yield server


@pytest.mark.parametrize("deferrable", [False, True])
def test_a_request_is_rendered_and_logged_in_and_its_answer_returned(live, web, deferrable):
    web.answers["/days/2024-03-01"] = 200, {"rows": 3}
    flow = Flow(
        live,
        HTTP,
        """
        HttpOperator(
            task_id="post", http_conn_id=WEB, endpoint="days/{{ ds }}", data={"day": "{{ ds_nodash }}"},
            response_filter=lambda response: response.json()["rows"], deferrable=DEFERRABLE,
        )
        """,
        WEB=reach(live, web.server_port),
        DEFERRABLE=deferrable,
    ).run()
    [(method, _, headers, body)] = web.requests
    assert (method, flow.value("post")) == ("POST", 3) and "20240301" in body
    assert base64.b64decode(headers["Authorization"].split()[1]).decode() == f"{LOGIN}:{PASSWORD}"


def test_sensors_wait_for_a_page_in_a_slot_and_deferred(live, web):
    flow = Flow(
        live,
        HTTP,
        """
        for name in ("poking", "deferred"):
            HttpSensor(task_id=name, http_conn_id=WEB, endpoint=name, poke_interval=0.1, deferrable=name == "deferred")
        """,
        WEB=reach(live, web.server_port),
    ).start()
    until(lambda: flow.states() == {"poking": "running", "deferred": "deferred"})
    until(lambda: [path for _, path, *_ in web.requests].count("/deferred") > 2)
    web.answers |= {"/poking": (200, ""), "/deferred": (200, "")}
    flow.finish()


def test_a_refusal_or_a_dead_host_shows_the_cause_and_no_secret(live, web):
    web.answers["/"] = 401, f"{PASSWORD} is not the password"
    flow = Flow(
        live,
        HTTP,
        """
        HttpOperator(task_id="wrong", http_conn_id=WEB, endpoint="/")
        HttpOperator(task_id="dead", http_conn_id=DEAD, endpoint="/")
        """,
        WEB=reach(live, web.server_port),
        DEAD=reach(live, free_port()),
    ).run(failing=["wrong", "dead"])
    assert "401" in flow.log("wrong") and "*** is not the password" in flow.log("wrong")
    assert "Connection refused" in flow.log("dead")
    assert PASSWORD not in flow.shown("wrong") + flow.shown("dead")


def test_slack_gets_an_operators_message_and_a_failures_notice(live, web):
    token = "T000/B000/webhook-token"
    web.answers[f"/services/{token}"] = 200, "ok"
    host = f"http://127.0.0.1:{web.server_port}/services"
    flow = Flow(
        live,
        """
        from airflow.providers.slack.notifications.slack_webhook import send_slack_webhook_notification
        from airflow.providers.slack.operators.slack_webhook import SlackWebhookOperator
        """,
        """
        @task(on_failure_callback=send_slack_webhook_notification(slack_webhook_conn_id=SLACK, text="{{ ti.task_id }} failed"))
        def load():
            raise ValueError

        SlackWebhookOperator(task_id="say", slack_webhook_conn_id=SLACK, message="Loading {{ ds }}") >> load()
        """,
        SLACK=connect(live, {"conn_type": "slackwebhook", "host": host, "password": token}),
    ).run(failing=["load"])
    until(lambda: len(web.requests) == 2)
    assert [json.loads(body)["text"] for *_, body in web.requests] == ["Loading 2024-03-01", "load failed"]
    assert token not in flow.shown("say") + flow.shown("load")


def test_the_smtp_provider_sends_mail(live):
    with mail_server() as box:
        extra = {"disable_tls": True, "disable_ssl": True, "from_email": "jobs@example.com"}
        Flow(
            live,
            "from airflow.providers.smtp.operators.smtp import EmailOperator",
            'EmailOperator(task_id="mail", conn_id=SMTP, to="team@example.com", subject="For {{ ds }}", html_content="Done")',
            SMTP=connect(live, {"conn_type": "smtp", "host": "127.0.0.1", "port": box.port, "extra": extra}),
        ).run()
    assert [(mail["Subject"], mail.recipients) for mail in box] == [("For 2024-03-01", ["team@example.com"])]
