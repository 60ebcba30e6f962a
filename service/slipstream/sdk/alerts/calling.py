"""Calls a set of callbacks one after another, and reports what becomes of each."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from slipstream.common.limits import ID_LENGTH
from slipstream.common.words import storable
from slipstream.protocol.jobs import AnyCallbackKind, CallbackResult
from slipstream.sdk.runtime import channel, masking
from slipstream.sdk.runtime.reporting import report, say


class Prepared(NamedTuple):
    """A callback, and the call of it with its arguments."""

    callback: object
    call: Callable[[], object]


def prepared(callback: Callable[..., object], *arguments: object) -> Prepared:
    return Prepared(callback, partial(callback, *arguments))


def call_in_turn(
    kind: AnyCallbackKind, callbacks: Sequence[Prepared], tolerated: type[BaseException]
) -> list[str]:
    """Returns the errors. A callback that fails is logged, and affects neither the others nor the outcome."""
    results = [
        CallbackResult(kind=kind, position=position, name=_name_of(each.callback))
        for position, each in enumerate(callbacks)
    ]
    for position, each in enumerate(callbacks):
        begun = results[position] = replace(results[position], state="running", started_at=datetime.now(UTC))
        channel.current().report_callbacks(results)
        error = None
        try:
            each.call()
        except tolerated as raised:
            say(f"The {kind} alert failed:" if kind in ("sla", "deadline") else f"on_{kind}_callback failed:")
            error = masking.known.mask(report(raised), shortened=True)
        state = "failed" if error else "success"
        results[position] = replace(begun, state=state, error=error, ended_at=datetime.now(UTC))
    channel.current().report_callbacks(results)
    return [result.error for result in results if result.error]


def _name_of(callback: object) -> str:
    """A function's name, a notifier's class, or the dotted path that stands for either."""
    while isinstance(callback, partial):
        callback = callback.func
    name = callback if isinstance(callback, str) else getattr(callback, "__name__", type(callback).__name__)
    return storable(str(name))[:ID_LENGTH]
