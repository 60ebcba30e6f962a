"""Calling the callbacks of a task or a DAG."""

from functools import partial

from slipstream.protocol.jobs import AnyCallbackKind
from slipstream.sdk.alerts.calling import call_in_turn, prepared
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.basics import Callback, listed
from slipstream.sdk.runtime.context import Context
from slipstream.sdk.runtime.instances import active_contexts, after_callbacks
from slipstream.sdk.runtime.reporting import report, say


def callbacks_of(holder: DAG | BaseOperator, kind: str) -> list[Callback]:
    """The callbacks of one kind, including the alert email if the task sends one."""
    callbacks = listed(getattr(holder, f"on_{kind}_callback", None))
    may_mail = kind in ("failure", "retry") and isinstance(holder, BaseOperator) and holder.email
    if may_mail and getattr(holder, f"email_on_{kind}"):
        callbacks.append(partial(email_alert, kind))
    return callbacks


def email_alert(kind: str, context: Context) -> None:
    """Email the addresses in a task's `email` about a failed try."""
    from slipstream.sdk.alerts.alert_mail import mail_failure

    mail_failure(kind, context)


def call_each(
    holder: DAG | BaseOperator,
    kind: AnyCallbackKind,
    context: Context,
    tolerated: type[BaseException] = BaseException,
) -> list[str]:
    """Returns the errors of the callbacks that failed."""
    active_contexts.append(context)
    problems = call_in_turn(kind, [prepared(each, context) for each in callbacks_of(holder, kind)], tolerated)
    while after_callbacks:
        try:
            after_callbacks.pop(0)()
        except tolerated as error:
            say(f"The clear or mark that on_{kind}_callback asked for failed:")
            problems.append(report(error))
    active_contexts.pop()
    return problems
