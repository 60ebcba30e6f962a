"""A real SMTP server on loopback, which keeps what it receives."""

import email
import email.policy
from contextlib import contextmanager

from aiosmtpd.controller import Controller

from tests.support.server import free_port


class Mailbox(list):
    """The messages, each with the `recipients` of its envelope."""

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        message.recipients = envelope.rcpt_tos
        message.html = message.get_body().get_content()
        self.append(message)
        return "250 OK"


@contextmanager
def mail_server(**options):
    box = Mailbox()
    box.port = free_port()
    box.settings = {
        "AIRFLOW__SMTP__SMTP_HOST": "127.0.0.1",
        "AIRFLOW__SMTP__SMTP_PORT": str(box.port),
        "AIRFLOW__SMTP__SMTP_STARTTLS": str("tls_context" in options),
        "AIRFLOW__SMTP__SMTP_MAIL_FROM": "alerts@example.com",
    }
    controller = Controller(box, hostname="127.0.0.1", port=box.port, ready_timeout=60, **options)
    controller.start()
    try:
        yield box
    finally:
        controller.stop()
