"""A sensor that calls a function."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from slipstream.sdk.authoring.decorated import DecoratedOperator
from slipstream.sdk.operators.python import awaited, check_callable, determine_kwargs
from slipstream.sdk.runtime.context import Context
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
        check_callable(python_callable)
        super().__init__(**kwargs)
        self.python_callable = python_callable
        self.op_args = op_args or []
        self.op_kwargs = op_kwargs or {}
        self.templates_dict = templates_dict

    def poke(self, context: Context) -> PokeReturnValue:
        context["templates_dict"] = self.templates_dict
        context.update(self.op_kwargs)
        kwargs = determine_kwargs(self.python_callable, self.op_args, context)
        found = awaited(self.python_callable(*self.op_args, **kwargs))
        return found if isinstance(found, PokeReturnValue) else PokeReturnValue(bool(found))


class SensorTask(DecoratedOperator, PythonSensor):
    custom_operator_name = "@task.sensor"

    def __init__(self, **kwargs: Any) -> None:
        kwargs["multiple_outputs"] = False
        super().__init__(**kwargs)
