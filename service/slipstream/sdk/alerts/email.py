"""`airflow.utils.email`: building a message, and sending it by SMTP or by the configured backend."""

import os
import re
from collections.abc import Iterable, Mapping
from email.mime.application import MIMEApplication
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.utils import formataddr, formatdate, make_msgid, parseaddr
from typing import Any

from slipstream.common.words import storable
from slipstream.sdk.alerts.smtp import DEFAULT_CONNECTION, SmtpServer
from slipstream.sdk.configuration import conf
from slipstream.sdk.runtime.reporting import say

Addresses = str | Iterable[str]

_ADDRESS = re.compile(r'(?:"[^"]*"|[^,;])+')  # a quoted name may have a comma in it
_HEADER_NAME = re.compile("[!-9;-~]+")


def get_email_address_list(addresses: Addresses) -> list[str]:
    """A list, or text with commas or semicolons between the addresses."""
    if isinstance(addresses, str):
        return [address.strip() for address in _ADDRESS.findall(addresses) if address.strip()]
    found = list(addresses) if isinstance(addresses, Iterable) else [addresses]
    if not all(isinstance(address, str) for address in found):
        raise TypeError(f"email addresses are text or a list of texts, not {addresses!r:.100}")
    return found


def _address_header(addresses: Iterable[str]) -> str:
    parts = []
    for address in addresses:
        name, mailbox = parseaddr(address)
        if not (mailbox and mailbox.isascii() and address.isprintable()):
            raise ValueError(f"{address!r:.100} is not an email address")
        parts.append(formataddr((name, mailbox)))
    return ", ".join(parts)


def _recipients(given: Addresses | None) -> list[str]:
    return [one for entry in get_email_address_list(given or ()) for one in get_email_address_list(entry)]


def _one_line(text: object) -> str:
    """A line break in a header would start another header."""
    return " ".join(storable(text).splitlines())


def build_mime_message(
    mail_from: str | None,
    to: Addresses,
    subject: str,
    html_content: str,
    files: Iterable[str] | None = None,
    cc: Addresses | None = None,
    bcc: Addresses | None = None,
    mime_subtype: str = "mixed",
    mime_charset: str = "utf-8",
    custom_headers: Mapping[str, Any] | None = None,
) -> tuple[MIMEMultipart, list[str]]:
    """The message, and all of its recipients."""
    shown, copied, hidden = _recipients(to), _recipients(cc), _recipients(bcc)
    message = MIMEMultipart(mime_subtype)
    message["Subject"] = _one_line(subject)
    for name, addresses in (("From", [mail_from] if mail_from else []), ("To", shown), ("CC", copied)):
        if addresses:
            message[name] = _address_header(addresses)
    _address_header(hidden)  # checked, though not shown
    message["Date"] = formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain=parseaddr(mail_from or "")[1].rpartition("@")[2] or "localhost")
    for name, value in (custom_headers or {}).items():
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError(f"{name!r:.100} is not the name of a header")
        del message[name]
        message[name] = _one_line(value)
    message.attach(MIMEText(html_content, "html", mime_charset))
    for path in files or ():
        message.attach(_attachment(path))
    return message, shown + copied + hidden


def _attachment(path: str) -> MIMEApplication:
    name = _one_line(os.path.basename(path))
    with open(path, "rb") as file:
        part = MIMEApplication(file.read(), Name=name)
    part.add_header("Content-Disposition", "attachment", filename=name)
    part["Content-ID"] = f"<{name}>"  # so that the HTML can show it, as cid:name
    return part


def send_mime_email(
    e_from: str,
    e_to: Addresses,
    mime_msg: MIMEMultipart,
    conn_id: str | None = DEFAULT_CONNECTION,
    dryrun: bool = False,
) -> None:
    if not dryrun:
        _send(SmtpServer.configured(conn_id), e_from, _recipients(e_to), mime_msg)


def _send(smtp_server: SmtpServer, sender: str, recipients: list[str], message: MIMEMultipart) -> None:
    if not recipients:
        raise ValueError("the email has no recipient")
    refused = smtp_server.send(sender, recipients, message)
    say(f"Sent an email to {', '.join(each for each in recipients if each not in refused)}")
    if refused:
        say(f"The mail server refused these recipients: {refused}")


def send_email_smtp(
    to: Addresses,
    subject: str,
    html_content: str,
    files: Iterable[str] | None = None,
    dryrun: bool = False,
    cc: Addresses | None = None,
    bcc: Addresses | None = None,
    mime_subtype: str = "mixed",
    mime_charset: str = "utf-8",
    conn_id: str | None = DEFAULT_CONNECTION,
    from_email: str | None = None,
    custom_headers: Mapping[str, Any] | None = None,
    **_for_other_backends: Any,
) -> None:
    smtp_server = None if dryrun else SmtpServer.configured(conn_id)
    sender = from_email or (smtp_server.sender if smtp_server else None)
    message, recipients = build_mime_message(
        sender, to, subject, html_content, files, cc, bcc, mime_subtype, mime_charset, custom_headers
    )
    if smtp_server:
        _send(smtp_server, sender or smtp_server.sender, recipients, message)


def send_email(
    to: Addresses,
    subject: str,
    html_content: str,
    files: Iterable[str] | None = None,
    dryrun: bool = False,
    cc: Addresses | None = None,
    bcc: Addresses | None = None,
    mime_subtype: str = "mixed",
    mime_charset: str = "utf-8",
    conn_id: str | None = None,
    custom_headers: Mapping[str, Any] | None = None,
    from_email: str | None = None,
    **kwargs: Any,
) -> None:
    send = conf.getimport("email", "email_backend")
    if send is not send_email_smtp:
        from_email = from_email or conf.get("email", "from_email", fallback=None)
    send(
        ", ".join(get_email_address_list(to)),
        subject,
        html_content,
        files=files,
        dryrun=dryrun,
        cc=cc,
        bcc=bcc,
        mime_subtype=mime_subtype,
        mime_charset=mime_charset,
        conn_id=conn_id or conf.get("email", "email_conn_id"),
        from_email=from_email,
        custom_headers=custom_headers,
        **kwargs,
    )
