"""Calling a Python function as a task."""

from collections.abc import Callable, Collection, Mapping, Sequence
from types import CoroutineType
from typing import Any

from slipstream.sdk.assets.events import take_yielded
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.authoring.task_members import computed
from slipstream.sdk.runtime.context import Context, get_current_context
from slipstream.sdk.runtime.masking import known
from slipstream.sdk.runtime.reporting import say
from slipstream.sdk.runtime.signatures import is_async_callable, signature_info
from slipstream.sdk.unsupported import refuses


def determine_kwargs(
    func: Callable[..., Any], args: Collection[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """The entries of `kwargs` that the function takes besides `args`.

    No other entry is read, so no other lazy value of the context is computed.
    """
    callee = signature_info(func)
    filled = callee.positional[: len(args)]
    # An Airflow 2 name that this dialect's context does not list must not override a parameter's default.
    listed = kwargs.listed() if isinstance(kwargs, Context) else kwargs
    names = [name for name in callee.keywords if name in (kwargs if name in callee.required else listed)]
    if callee.takes_any_keyword:
        names += listed
    return {name: kwargs[name] for name in names if name not in filled}


def check_callable(python_callable: object) -> None:
    if not callable(python_callable):
        raise TypeError(f"python_callable must be a function, not {python_callable!r:.100}; pass it uncalled")


def awaited(result: Any) -> Any:
    """The result of a call, after running it to completion if it is a coroutine."""
    if isinstance(result, CoroutineType):
        import asyncio

        return asyncio.run(result)
    return result


@refuses("aexecute aexecute_callable resume_with_input")
class PythonOperator(BaseOperator):
    """Calls `python_callable` with `op_args`, `op_kwargs` and the values of the context that it names."""

    template_fields: Sequence[str] = ("templates_dict", "op_args", "op_kwargs")
    shallow_copy_attrs: Collection[str] = ("python_callable", "op_kwargs")
    ui_color = BLUE = "#ffefeb"
    is_async = computed(lambda task: is_async_callable(task.python_callable))

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any],
        op_args: Collection[Any] | None = None,
        op_kwargs: Mapping[str, Any] | None = None,
        templates_dict: dict[str, Any] | None = None,
        templates_exts: Sequence[str] | None = None,
        show_return_value_in_logs: bool = True,
        **kwargs: Any,
    ) -> None:
        check_callable(python_callable)
        super().__init__(**kwargs)
        self.python_callable = python_callable
        self.op_args = op_args or ()
        self.op_kwargs = op_kwargs or {}
        self.templates_dict = templates_dict
        self.show_return_value_in_logs = show_return_value_in_logs
        if templates_exts:
            self.template_ext = templates_exts

    def execute(self, context: Context) -> Any:
        context["templates_dict"] = self.templates_dict
        context.update(self.op_kwargs)
        self.op_kwargs = self.determine_kwargs(context)
        result = self.execute_callable()
        if result is not None and self.show_return_value_in_logs:
            say(f"Done. Returned value was: {known.mask(str(result)):.10000}")
        return result

    def determine_kwargs(self, context: Mapping[str, Any]) -> Mapping[str, Any]:
        return determine_kwargs(self.python_callable, self.op_args, context)

    def execute_callable(self) -> Any:
        result = awaited(self.python_callable(*self.op_args, **self.op_kwargs))
        if signature_info(self.python_callable).is_generator:
            try:
                while True:
                    if not take_yielded(value := next(result), get_current_context()):
                        self.log.warning("Ignoring a yielded value: %.200r", value)
            except StopIteration as end:
                return end.value
        return result
