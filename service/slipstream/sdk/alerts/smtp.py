"""Connects to the mail server that the `[smtp]` settings or a connection describe."""

import os
import smtplib
import ssl
from email.message import Message
from pathlib import Path
from typing import Self

from msgspec import Struct

from slipstream.common import airflow_config
from slipstream.common.tls import accepting_older_certificates
from slipstream.sdk.configuration import conf
from slipstream.sdk.connections import Connection
from slipstream.sdk.exceptions import AirflowConfigException, AirflowNotFoundException

DEFAULT_CONNECTION = "smtp_default"
_PLAIN_PORTS = (25, 587)  # these start unencrypted, and may then switch to TLS


class NoMailServer(AirflowConfigException):
    pass


def _setting(key: str) -> str | None:
    """An `[smtp]` option, only if it is set explicitly.

    Airflow's defaults would send mail to a server that nobody chose.
    """
    path = os.environ.get("AIRFLOW_CONFIG")
    in_file = path and key in airflow_config.parse(Path(path).read_bytes(), path).get("smtp", ())
    return (
        conf.get("smtp", key) if in_file or airflow_config.variable_name("smtp", key) in os.environ else None
    )


def _is_set(flag: object) -> bool:
    """Whether a flag in a connection's extra is true. It is a string if the connection came from a URI."""
    return str(flag).lower() in ("true", "1")


def _connection(conn_id: str | None) -> Connection | None:
    try:
        return Connection.get(conn_id) if conn_id else None
    except AirflowNotFoundException:
        if conn_id != DEFAULT_CONNECTION and conn_id != conf.get("email", "email_conn_id"):
            raise
        return None


class SmtpServer(Struct, frozen=True, kw_only=True):
    host: str
    port: int
    uses_ssl: bool
    starts_tls: bool
    verifies: bool
    user: str | None
    password: str | None
    sender: str
    timeout: float
    tries: int

    @classmethod
    def configured(cls, conn_id: str | None) -> Self:
        """The configured server.

        Airflow 2 keeps only the login in the connection, and Airflow 3 keeps the host there too.
        """
        connection = _connection(conn_id)
        host, extra = _setting("smtp_host"), {}
        # A generated airflow.cfg says localhost, whether or not there is a server.
        settings_win = conn_id == DEFAULT_CONNECTION and host not in (None, "", "localhost")
        if connection and connection.host and not settings_win:
            host, extra = connection.host, connection.extra_dejson
            uses_ssl = not _is_set(extra.get("disable_ssl")) and connection.port not in _PLAIN_PORTS
            port, starts_tls = connection.port, not _is_set(extra.get("disable_tls"))
        elif host:
            uses_ssl = conf.getboolean("smtp", "smtp_ssl")
            port, starts_tls = int(_setting("smtp_port") or 0), conf.getboolean("smtp", "smtp_starttls")
        else:
            raise NoMailServer(
                f"no mail server is set: give AIRFLOW__SMTP__SMTP_HOST, or a host to the connection {conn_id}"
            )
        checks = extra.get("ssl_context") or conf.get("email", "ssl_context")
        if checks not in ("default", "none"):
            raise AirflowConfigException(f"the mail's ssl_context is 'default' or 'none', not {checks!r}")
        login = connection if connection and connection.login else None
        return cls(
            host=host,
            port=int(port or (smtplib.SMTP_SSL_PORT if uses_ssl else smtplib.SMTP_PORT)),
            uses_ssl=uses_ssl,
            starts_tls=starts_tls and not uses_ssl,
            verifies=checks == "default",
            user=login.login if login else _setting("smtp_user"),
            password=(login.password if login else None) or _setting("smtp_password"),
            sender=extra.get("from_email")
            or _setting("smtp_mail_from")
            or conf.get("email", "from_email", fallback=None)
            or conf.get("smtp", "smtp_mail_from"),
            timeout=float(extra.get("timeout") or conf.getfloat("smtp", "smtp_timeout")),
            tries=int(extra.get("retry_limit") or conf.getint("smtp", "smtp_retry_limit")),
        )

    def send(self, sender: str, recipients: list[str], message: Message) -> dict[str, tuple[int, bytes]]:
        """Send a message, and return the recipients that were refused. Raises if all were refused."""
        tls = accepting_older_certificates(ssl.create_default_context())
        if not self.verifies:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        try:
            with self._connect(tls) as server:
                if self.starts_tls:
                    server.starttls(context=tls)
                if self.user and self.password:
                    server.login(self.user, self.password)
                return server.sendmail(sender, recipients, message.as_string())
        except OSError as error:
            error.add_note(f"while sending an email through {self.host}:{self.port}")
            raise

    def _connect(self, tls: ssl.SSLContext) -> smtplib.SMTP:
        """Connect, and retry if the server disconnects at once. A timeout is not retried."""
        tries_left = self.tries
        while True:
            try:
                if self.uses_ssl:
                    return smtplib.SMTP_SSL(self.host, self.port, timeout=self.timeout, context=tls)
                return smtplib.SMTP(self.host, self.port, timeout=self.timeout)
            except smtplib.SMTPServerDisconnected as error:
                tries_left -= 1
                if tries_left <= 0 or isinstance(error.__context__, TimeoutError):
                    raise
