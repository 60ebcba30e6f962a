"""Calling the callbacks of a task or a DAG."""

from functools import partial

from slipstream.sdk.alerts import dispatch
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.basics import Callback, listed
from slipstream.sdk.runtime import context as contexts
from slipstream.sdk.runtime.reporting import report, say


def callbacks_of(holder: DAG | BaseOperator, kind: str) -> list[Callback]:
    """The callbacks of one kind, including the alert email if the task sends one."""
    callbacks = listed(getattr(holder, f"on_{kind}_callback", None))
    if isinstance(holder, BaseOperator) and dispatch.mails_on(holder, kind):
        callbacks.append(partial(dispatch.mail, kind))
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
