"""Calling the callbacks of a task or a DAG."""

from functools import partial

from slipstream.sdk import alerts
from slipstream.sdk import context as contexts
from slipstream.sdk.basics import Callback, listed
from slipstream.sdk.dag import DAG
from slipstream.sdk.operator import BaseOperator
from slipstream.sdk.reporting import report, say


def callbacks_of(holder: DAG | BaseOperator, kind: str) -> list[Callback]:
    """Mail counts as one."""
    callbacks = listed(getattr(holder, f"on_{kind}_callback", None))
    if isinstance(holder, BaseOperator) and alerts.mails_on(holder, kind):
        callbacks.append(partial(alerts.mail, kind))
    return callbacks


def call_each(
    holder: DAG | BaseOperator,
    kind: str,
    context: contexts.Context,
    tolerated: type[BaseException] = BaseException,
) -> list[str]:
    """A callback that fails is logged, and affects neither the others nor the outcome."""
    problems = []
    contexts.active.append(context)
    for callback in callbacks_of(holder, kind):
        try:
            callback(context)
        except tolerated as error:
            say(f"on_{kind}_callback failed:")
            problems.append(report(error))
    contexts.active.pop()
    return problems
