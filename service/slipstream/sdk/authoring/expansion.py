"""What a task or a group is mapped over, and the arguments that each of its instances gets."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from slipstream.common import limits
from slipstream.core.dag.mapping import IN_BATCHES, Combined, Length, measure, sources
from slipstream.sdk.authoring.xcom_arg import Reference, XComArg, elements_of
from slipstream.sdk.basics import NOTSET, Resolvable
from slipstream.sdk.runtime import shared_mutations
from slipstream.sdk.runtime.instances import TaskInstance

if TYPE_CHECKING:
    from slipstream.sdk.authoring.operator import BaseOperator

_Source = XComArg | Sequence[Any]


def _source(value: object, what: str) -> _Source:
    source = value if isinstance(value, XComArg) else elements_of(value)
    if source is None:
        raise TypeError(f"{what} must be a list, a dict or a task's output, not {value!r:.100}")
    return source


def _length(source: _Source) -> Length:
    return source.length() if isinstance(source, XComArg) else len(source)


def _element(source: _Source, ti: TaskInstance, position: int) -> tuple[Any, bool]:
    """The element, and whether it came from a task."""
    if isinstance(source, XComArg):
        return source.element(ti, position), True
    element = source[position]
    if ti.info.shares_process:
        shared_mutations.watch([element])
    return (element.resolve(ti.context), True) if isinstance(element, XComArg) else (element, False)


class ExpandInput:
    def __init__(self, parts: Sequence[_Source]) -> None:
        self.parts = parts
        lengths = tuple(map(_length, parts))
        self.length = lengths[0] if len(lengths) == 1 else Combined("product", lengths)
        self.from_tasks = any(sources(self.length))
        if not self.from_tasks and (count := measure(self.length, {})) > limits.MAP_LENGTH:
            raise ValueError(
                f"mapping over {count:,} elements exceeds the limit of {limits.MAP_LENGTH:,}; {IN_BATCHES}"
            )
        self.producers = [task for part in parts if isinstance(part, XComArg) for task in part.roots]
        for task in self.producers:
            task._sdk_is_mapped_over = True

    def arguments(self, ti: TaskInstance, only: str | None = None) -> tuple[dict[str, Any], list[Any]]:
        """This instance's arguments, and those among their values that came from tasks."""
        raise NotImplementedError


class CrossProduct(ExpandInput):
    """`expand(a=..., b=...)`: every combination, with the last argument changing fastest."""

    def __init__(self, given: Mapping[str, Any], fixed: Collection[str]) -> None:
        if not given:
            raise TypeError("expand() needs at least one argument to map over")
        for name in given:
            if name in fixed:
                raise TypeError(f"the argument {name!r} is given to both partial() and expand()")
        self.names = list(given)
        super().__init__([_source(value, f"expand({name}=...)") for name, value in given.items()])

    def arguments(self, ti: TaskInstance, only: str | None = None) -> tuple[dict[str, Any], list[Any]]:
        arguments, received, rest = {}, [], ti.map_index
        for name, part in zip(self.names[::-1], self.parts[::-1], strict=True):
            rest, position = divmod(rest, measure(_length(part), ti.info.lengths))
            if only in (None, name):
                arguments[name], from_task = _element(part, ti, position)
                if from_task:
                    received.append(arguments[name])
        return dict(reversed(arguments.items())), received


class KwargsList(ExpandInput):
    """`expand_kwargs([...])`: a dict of arguments for each instance."""

    def __init__(self, given: object) -> None:
        source = _source(given, "the argument of expand_kwargs()")
        if not isinstance(source, XComArg):
            for element in source:
                if not isinstance(element, XComArg):
                    _check_kwargs(element)
        super().__init__([source])

    def arguments(self, ti: TaskInstance, only: str | None = None) -> tuple[dict[str, Any], list[Any]]:
        element, from_task = _element(self.parts[0], ti, ti.map_index)
        _check_kwargs(element)
        return dict(element), list(element.values()) if from_task else []


def _check_kwargs(element: object) -> None:
    if not (isinstance(element, Mapping) and all(isinstance(name, str) for name in element)):
        raise TypeError(f"expand_kwargs() needs a list of dicts with string keys, but got {element!r:.100}")


class MappedArgument(Reference):
    """An argument of a mapped group's function. A task that is given it gets the value for its index."""

    def __init__(self, expand_input: ExpandInput, name: str, default: Any = NOTSET) -> None:
        self.expand_input = expand_input
        self.name = name
        self.default = default  # for an element of `expand_kwargs` that leaves the argument out

    @property
    def roots(self) -> Sequence["BaseOperator"]:
        return [
            *self.expand_input.producers,
            *(self.default.roots if isinstance(self.default, Reference) else ()),
        ]

    def resolve(self, context: Mapping[str, Any]) -> Any:
        ti = context["ti"]
        group = ti.task.get_closest_mapped_task_group()
        if group is None or group._sdk_expand_input is not self.expand_input:
            raise ValueError(f"{self!r} has a value only for the tasks in that group")
        arguments, _ = self.expand_input.arguments(ti, only=self.name)
        if self.name in arguments:
            return arguments[self.name]
        if self.default is NOTSET:
            raise TypeError(f"element {ti.map_index} of expand_kwargs() lacks the argument {self.name!r}")
        if ti.info.shares_process:
            shared_mutations.watch([self.default])
        return self.default.resolve(context) if isinstance(self.default, Resolvable) else self.default

    def __repr__(self) -> str:
        return f"<the argument {self.name!r} of a mapped group>"
