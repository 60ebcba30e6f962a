"""`@task_group`."""

from collections.abc import Callable, Iterable
from functools import partial, update_wrapper
from typing import Any

from slipstream.sdk.authoring import scope
from slipstream.sdk.authoring.decorators import check_argument_names
from slipstream.sdk.authoring.expansion import CrossProduct, ExpandInput, KwargsList, MappedArgument
from slipstream.sdk.authoring.groups import TaskGroup
from slipstream.sdk.authoring.mapped import refuse_nested_mapping
from slipstream.sdk.runtime.signatures import signature_info


class GroupFunction:
    """A function decorated with `@task_group`.

    Each call makes a group of the tasks that the function creates, and returns the function's result or else
    the group.
    """

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], fixed: dict[str, Any]) -> None:
        update_wrapper(self, function, updated=())
        self.function = function
        self.group_options: dict[str, Any] = {"group_id": function.__name__, "add_suffix_on_collision": True}
        self.group_options |= options
        self.fixed = fixed

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._fill(None, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else partial(self, instance)

    def override(self, **options: Any) -> "GroupFunction":
        return GroupFunction(self.function, self.group_options | options, self.fixed)

    def partial(self, /, **fixed: Any) -> "GroupFunction":
        check_argument_names(self.function, fixed, self.fixed)
        return GroupFunction(self.function, self.group_options, self.fixed | fixed)

    def expand(self, /, **mapped: Any) -> Any:
        self._refuse_nesting()
        check_argument_names(self.function, mapped, ())
        return self._mapped(CrossProduct(mapped, self.fixed), mapped)

    def expand_kwargs(self, kwargs: Any) -> Any:
        self._refuse_nesting()
        callee = signature_info(self.function)
        if len(callee.keywords) < len(callee.signature.parameters):
            raise TypeError("expand_kwargs() needs a group function without *args or **kwargs")
        return self._mapped(KwargsList(kwargs), [name for name in callee.keywords if name not in self.fixed])

    def _refuse_nesting(self) -> None:
        _, parent = scope.place(self.group_options.get("dag"), self.group_options.get("parent_group"))
        refuse_nested_mapping(parent)

    def _mapped(self, expand_input: ExpandInput, names: Iterable[str]) -> Any:
        return self._fill(expand_input, (), {name: MappedArgument(expand_input, name) for name in names})

    def _fill(self, expand_input: ExpandInput | None, args: Iterable[Any], kwargs: dict[str, Any]) -> Any:
        with TaskGroup(**self.group_options) as group:
            group.expand_input = expand_input
            group.tooltip = group.tooltip or self.function.__doc__ or ""
            result = self.function(*args, **self.fixed | kwargs)
        if expand_input:
            group.set_upstream(expand_input.producers)
        return group if result is None else result


def task_group(python_callable: Callable[..., Any] | str | None = None, **options: Any) -> Any:
    """Takes the arguments of TaskGroup. The group's id is the function's name, unless one is given."""
    if callable(python_callable):
        return GroupFunction(python_callable, options, {})
    # As in Airflow, a group id that is given as a positional argument is ignored.
    return partial(task_group, **options)
