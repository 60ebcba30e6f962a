"""Builds and sends alert emails. Any text that they quote is masked, and then escaped."""

from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import Any

from slipstream.common.words import storable
from slipstream.sdk.alerts.email import Addresses, send_email
from slipstream.sdk.alerts.smtp import NoMailServer
from slipstream.sdk.configuration import conf
from slipstream.sdk.runtime.context import Context
from slipstream.sdk.runtime.masking import mask
from slipstream.sdk.runtime.reporting import say

_MAX_QUOTE = 20_000


def _masked(value: object) -> str:
    return storable(mask(str(value)))[:_MAX_QUOTE]


def _html(value: object) -> str:
    return escape(_masked(value)).replace("\n", "<br>")


def _send(recipients: Addresses, subject: str, body: str) -> None:
    try:
        send_email(recipients, _masked(subject), body)
    except NoMailServer as reason:
        say(f"The alert email was not sent, as {reason}")


def mail_failure(kind: str, context: Mapping[str, Any]) -> None:
    ti, error = context["ti"], context.get("exception")
    outcome = "failed, and will be tried again" if kind == "retry" else "failed"
    body = (
        f"The task {_html(ti.task_id)} of the DAG {_html(ti.dag_id)} {outcome}.<br>"
        f"Run: {_html(ti.run_id)}<br>"
        f"Try {ti.try_number} out of {ti.max_tries + 1}<br>"
        f"Exception:<br>{_html(f'{type(error).__name__}: {error}')}<br>"
        f'Log: <a href="{_html(ti.log_url)}">Link</a><br>'
        f"Host: {_html(ti.hostname)}<br>"
    )
    # The subject is Airflow's, which teams' mail filters match.
    subject = _from_template("subject_template", context, html=False) or f"Airflow alert: {ti}"
    _send(ti.task.email, subject, _from_template("html_content_template", context, html=True) or body)


def _from_template(setting: str, context: Mapping[str, Any], *, html: bool) -> str | None:
    """Render the email template that a setting names.

    If it is broken, return None so that the alert still goes out with the default text.
    """
    path = conf.get("email", setting, fallback=None)
    if not path:
        return None
    from jinja2.sandbox import SandboxedEnvironment
    from markupsafe import Markup

    from slipstream.sdk.templating.jinja import render

    ti = context["ti"]
    names = context.copy() if isinstance(context, Context) else Context(context)
    names.update(
        exception_html=Markup(_html(context.get("exception"))),
        try_number=ti.try_number,
        max_tries=ti.max_tries,
    )
    env = SandboxedEnvironment(
        autoescape=html,
        finalize=lambda value: Markup(_masked(value)) if isinstance(value, Markup) else _masked(value),
    )
    dags_own = ti.task.dag.get_template_env(force_sandboxed=True)
    env.filters.update(dags_own.filters)
    env.globals.update(dags_own.globals)
    try:
        return str(render(env.from_string(Path(path).read_text()), names))
    except Exception as error:
        say(f"The email template {path} was not used: {type(error).__name__}: {error}")
        return None


def mail_sla_miss(recipients: Addresses, dag_id: str, late: str, blocking: str) -> None:
    body = f"These tasks missed their SLAs:<br>{_html(late)}<br><br>Blocking tasks:<br>{_html(blocking)}<br>"
    _send(recipients, f"[airflow] SLA miss on DAG={dag_id}", body)
