"""A sensor that calls a function."""

from collections.abc import Callable, Collection, Mapping, Sequence
from types import CoroutineType
from typing import Any

from slipstream.sdk.context import Context
from slipstream.sdk.decorated import DecoratedOperator
from slipstream.sdk.operators.python import determine_kwargs
from slipstream.sdk.sensors.base import BaseSensorOperator, PokeReturnValue


class PythonSensor(BaseSensorOperator):
    """Waits until `python_callable` returns something true. It is called as PythonOperator calls it."""

    template_fields: Sequence[str] = ("templates_dict", "op_args", "op_kwargs")

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any],
        op_args: Collection[Any] | None = None,
        op_kwargs: Mapping[str, Any] | None = None,
        templates_dict: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if not callable(python_callable):
            raise TypeError(
                f"python_callable must be a function, not {python_callable!r:.100}; pass it uncalled"
            )
        super().__init__(**kwargs)
        self.python_callable = python_callable
        self.op_args = op_args or []
        self.op_kwargs = op_kwargs or {}
        self.templates_dict = templates_dict

    def poke(self, context: Context) -> PokeReturnValue:
        context["templates_dict"] = self.templates_dict
        context.update(self.op_kwargs)
        found = self.python_callable(
            *self.op_args, **determine_kwargs(self.python_callable, self.op_args, context)
        )
        if isinstance(found, CoroutineType):  # which would count as true without ever having run
            import asyncio

            found = asyncio.run(found)
        return found if isinstance(found, PokeReturnValue) else PokeReturnValue(bool(found))


class SensorTask(DecoratedOperator, PythonSensor):
    custom_operator_name = "@task.sensor"

    def __init__(self, **kwargs: Any) -> None:
        kwargs["multiple_outputs"] = False
        super().__init__(**kwargs)
