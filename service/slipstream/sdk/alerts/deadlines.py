"""Deadlines: what to call when a run has not ended in time."""

import inspect
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from slipstream.core.dag.spec import Deadline
from slipstream.sdk.alerts.notifier import BaseNotifier
from slipstream.sdk.dates import aware, in_utc
from slipstream.sdk.runtime.signatures import signature_info
from slipstream.sdk.unsupported import UnsupportedError, unsupported


class DeadlineReference:
    """The moments from which a deadline can be counted."""

    DAGRUN_QUEUED_AT = Deadline("queued_at", 0)
    DAGRUN_LOGICAL_DATE = Deadline("logical_date", 0)

    @staticmethod
    def FIXED_DATETIME(dt: datetime) -> Deadline:
        return Deadline("fixed", 0, in_utc(aware(dt, "a fixed deadline")))

    AVERAGE_RUNTIME = unsupported("DeadlineReference.AVERAGE_RUNTIME")
    register_custom_reference = unsupported("a custom deadline reference")


class Callback:
    """A function or a notifier's class, or the dotted path of one, with its arguments."""

    def __init__(
        self,
        callback_callable: Callable[..., Any] | str,
        kwargs: Mapping[str, Any] | None = None,
        executor: str | None = None,
    ) -> None:
        if not (callable(callback_callable) or isinstance(callback_callable, str)):
            raise TypeError(f"a callback is a function or its dotted path, not {callback_callable!r:.100}")
        self.callback_callable = callback_callable
        self.kwargs = dict(kwargs or {})
        self.executor = executor
        if "context" in self.kwargs:
            raise ValueError("a callback's kwargs cannot hold `context`, which it is given when it is called")

    def run(self, context: Mapping[str, Any]) -> None:
        import asyncio
        from pkgutil import resolve_name

        given = self.callback_callable
        function = resolve_name(given.strip()) if isinstance(given, str) else given
        if isinstance(function, type) and issubclass(function, BaseNotifier):
            result: Any = function(**self.kwargs)
            result.context = context
            if isinstance(self, SyncCallback):
                result = result(context)
        else:
            callee = signature_info(function)
            takes_context = callee.takes_any_keyword or "context" in callee.keywords
            result = function(**self.kwargs, **({"context": context} if takes_context else {}))
        if inspect.isawaitable(result):
            asyncio.run(asyncio.wait_for(result, None))


class SyncCallback(Callback):
    pass


class AsyncCallback(Callback):
    pass


class DeadlineAlert:
    """Calls `callback` once for each run that has not ended `interval` after `reference`."""

    def __init__(
        self, reference: Deadline, interval: timedelta, callback: Callback, name: str | None = None
    ) -> None:
        if not isinstance(reference, Deadline):
            raise UnsupportedError(f"the deadline reference {reference!r:.100}")
        if not isinstance(interval, timedelta):
            raise TypeError(f"a deadline's interval must be a timedelta, not {interval!r:.100}")
        if not isinstance(callback, Callback):
            raise TypeError(
                f"a deadline's callback must be an AsyncCallback or a SyncCallback, not {callback!r:.100}"
            )
        self.reference = reference
        self.interval = interval
        self.callback = callback
        self.name = name
        self.deadline = replace(reference, seconds=interval.total_seconds())
