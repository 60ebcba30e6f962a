"""Mail, sent to a real SMTP server on loopback."""

import json
import socket
import ssl

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from slipstream.protocol.calls import GetSetting, Reply
from slipstream.sdk.alerts.email import build_mime_message, get_email_address_list, send_email
from slipstream.sdk.exceptions import AirflowException
from tests.support.mailbox import mail_server

FAILING = """
    from airflow.sdk import DAG, Variable, task

    with DAG("d"):
        @task(email="a@example.com; b@example.com", retries=1, %s)
        def t():
            raise ValueError("<b>bad</b>\\nBcc: spy@example.com " + Variable.get("api_secret"))
        t()
"""


@pytest.fixture(autouse=True)
def configure(rig, monkeypatch):
    others, connect = rig.call, socket.create_connection

    def only_to_ours(address, *args):
        assert address[0] == "127.0.0.1" and address[1] > 1024, f"{address} is no server of this test"
        return connect(address, *args)

    monkeypatch.setattr(socket, "create_connection", only_to_ours)
    monkeypatch.setattr(rig, "call", lambda call: Reply() if isinstance(call, GetSetting) else others(call))
    monkeypatch.setenv("AIRFLOW_VAR_API_SECRET", "s3cr3t&<value>")

    def configure(settings):
        for name, value in settings.items():
            monkeypatch.setenv(name, str(value))

    return configure


@pytest.fixture
def mailbox(configure):
    with mail_server() as box:
        configure(box.settings)
        yield box


@pytest.fixture
def certificate(tmp_path):
    """A server's TLS context, and the file of the authority that signed it."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    return context, tmp_path / "authority.pem"


def test_addresses_are_split_at_commas_and_semicolons_outside_quotes():
    assert get_email_address_list('a@x ; "Ops, EU" <b@x>,c@x,') == ["a@x", '"Ops, EU" <b@x>', "c@x"]


def test_the_operator_sends_a_rendered_message_with_attachments(rig, mailbox, tmp_path):
    (tmp_path / "résumé.csv").write_bytes(b"1,2")
    (dag,) = rig.load(f"""
        from airflow import DAG
        from airflow.operators.email import EmailOperator

        with DAG("d"):
            EmailOperator(task_id="t", to="Équipe <a@example.com>", cc=["c@example.com"], bcc="h@example.com",
                          subject="Été {{{{ ds }}}}", html_content="<p>{{{{ run_id }}}}</p>",
                          files=["{tmp_path}/résumé.csv"], custom_headers={{"Reply-To": "r@example.com"}})
    """)
    rig.result(dag, "t")
    (message,) = mailbox
    assert message.recipients == ["a@example.com", "c@example.com", "h@example.com"]
    assert "h@example.com" not in message.as_string()
    assert [message[name] for name in ("Subject", "From", "To", "Reply-To")] == [
        "Été 2024-03-10",
        "alerts@example.com",
        "Équipe <a@example.com>",
        "r@example.com",
    ]
    assert message.html == "<p>run</p>"
    assert [(a.get_filename(), a.get_content()) for a in message.iter_attachments()] == [
        ("résumé.csv", b"1,2")
    ]


def test_text_cannot_add_a_header(mailbox):
    send_email("a@example.com", "Hi\r\nBcc: spy@example.com", "", custom_headers={"X-Run": "1\nX-Evil: 2"})
    (message,) = mailbox
    assert (message["Bcc"], message["X-Evil"], message.recipients) == (None, None, ["a@example.com"])
    with pytest.raises(ValueError, match="not an email address"):
        build_mime_message(None, "a@example.com\nBcc: spy@example.com", "", "")
    with pytest.raises(ValueError, match="not the name of a header"):
        build_mime_message(None, "a@example.com", "", "", custom_headers={"A: b\nC": "d"})


def test_an_alert_quotes_the_exception_escaped_and_masked(rig, mailbox):
    (dag,) = rig.load(FAILING % "email_on_retry=False")
    rig.attempt(dag, "t")
    assert not mailbox
    rig.attempt(dag, "t", try_number=2)
    (message,) = mailbox
    assert message.recipients == ["a@example.com", "b@example.com"]
    assert "ValueError: &lt;b&gt;bad&lt;/b&gt;<br>Bcc: spy@example.com ***<br>" in message.html


def test_a_teams_own_templates_are_escaped_and_masked_too(rig, mailbox, configure, tmp_path):
    (tmp_path / "subject").write_text("{{ ti.task_id }}: {{ exception }}\n")
    (tmp_path / "body").write_text("<i>{{ try_number }}</i> {{ exception }}")
    configure(
        {
            "AIRFLOW__EMAIL__SUBJECT_TEMPLATE": tmp_path / "subject",
            "AIRFLOW__EMAIL__HTML_CONTENT_TEMPLATE": tmp_path / "body",
        }
    )
    rig.attempt(*rig.load(FAILING % ""), "t")
    (message,) = mailbox
    assert message["Subject"] == "t: <b>bad</b> Bcc: spy@example.com ***"
    assert message.html == "<i>1</i> &lt;b&gt;bad&lt;/b&gt;\nBcc: spy@example.com ***"


def test_with_no_mail_server_an_alert_is_one_line_and_a_send_is_an_error(rig, capsys):
    rig.attempt(*rig.load(FAILING % ""), "t")
    assert (
        capsys.readouterr().err.splitlines()[-1].startswith("The alert email was not sent, as no mail server")
    )
    with pytest.raises(AirflowException, match="AIRFLOW__SMTP__SMTP_HOST"):
        send_email("a@example.com", "", "")


def test_starttls_trusts_only_a_verified_certificate(configure, certificate):
    context, authority = certificate
    with mail_server(tls_context=context, require_starttls=True) as box:
        configure(box.settings)
        with pytest.raises(ssl.SSLCertVerificationError):
            send_email("a@example.com", "refused", "")
        configure({"SSL_CERT_FILE": authority})
        send_email("a@example.com", "sent", "")
    assert [message["Subject"] for message in box] == ["sent"]


@pytest.mark.filterwarnings("ignore:Requiring AUTH", "ignore:Session.login_data")
def test_a_connection_can_describe_the_whole_server(configure, certificate):
    context, authority = certificate

    def check(_server, _session, _envelope, _mechanism, login):
        return AuthResult(success=tuple(login) == (b"me", b"a password"), handled=False)

    with mail_server(
        ssl_context=context, authenticator=check, auth_required=True, auth_require_tls=False
    ) as box:
        fields = {"conn_type": "smtp", "host": "127.0.0.1", "port": box.port, "login": "me"}
        fields |= {"password": "a password", "extra": {"from_email": "robot@example.com"}}
        configure({"AIRFLOW_CONN_SMTP_DEFAULT": json.dumps(fields), "SSL_CERT_FILE": authority})
        send_email("a@example.com", "", "")
    assert [message["From"] for message in box] == ["robot@example.com"]


def test_a_named_connection_must_exist(mailbox):
    with pytest.raises(AirflowException, match="misspelt"):
        send_email("a@example.com", "", "", conn_id="misspelt")
