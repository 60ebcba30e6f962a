"""Notifiers: callbacks that have templated fields."""

import copy
from collections.abc import Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from slipstream.sdk.basics import LoggingMixin
from slipstream.sdk.runtime.context import Context
from slipstream.sdk.templating.rendering import Templater, field_names

if TYPE_CHECKING:
    from slipstream.sdk.authoring.dag import DAG

_SLA_ARGUMENTS = "dag", "task_list", "blocking_task_list", "slas", "blocking_tis"


class BaseNotifier(LoggingMixin, Templater):
    """A subclass implements `notify` or `async_notify`, and an instance is given as a callback."""

    template_fields: Sequence[str] = ()
    context: Mapping[str, Any] = {}  # for a subclass that does not call this constructor

    def __init__(self, context: Mapping[str, Any] | None = None) -> None:
        self.context = context or {}

    def notify(self, context: Context) -> None:
        if not self._sdk_has_own("async_notify"):
            raise NotImplementedError(f"{type(self).__name__} has no notify or async_notify method")
        import asyncio

        asyncio.run(self.async_notify(context))

    async def async_notify(self, context: Context) -> None:
        if not self._sdk_has_own("notify"):
            raise NotImplementedError(f"{type(self).__name__} has no notify or async_notify method")
        import asyncio

        await asyncio.to_thread(self.notify, context)

    def __call__(self, *args: Any) -> None:
        """Takes a context, or the arguments of `sla_miss_callback`."""
        clone, context = self._sdk_rendered(
            args[0] if len(args) == 1 else dict(zip(_SLA_ARGUMENTS, args, strict=True))
        )
        clone.notify(context)

    def __await__(self) -> Generator[Any, None, None]:
        clone, context = self._sdk_rendered(self.context)
        return clone.async_notify(context).__await__()

    def render_template_fields(self, context: Mapping[str, Any], jinja_env: Any = None) -> None:
        self.context = self.context or context  # its DAG knows where the template files are
        super().render_template_fields(context, jinja_env)

    def _sdk_dag(self) -> "DAG | None":
        return self.context.get("dag")

    def _sdk_has_own(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(BaseNotifier, method)

    def _sdk_rendered(self, given: Mapping[str, Any]) -> tuple[Self, Context]:
        """Render a copy, so that a notifier which is called twice does not treat its output as a template."""
        clone = copy.copy(self)
        clone.context = context = given.copy() if isinstance(given, Context) else Context(given)
        context.update({name: getattr(self, name) for name in field_names(self.template_fields)})
        clone.render_template_fields(context)
        return clone, context
