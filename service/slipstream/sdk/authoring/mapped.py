"""Dynamic task mapping: `partial`, `expand` and `expand_kwargs`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from slipstream.common.copying import ById
from slipstream.sdk import scope
from slipstream.sdk.authoring import checks
from slipstream.sdk.authoring.defaults import arguments_of
from slipstream.sdk.authoring.expansion import CrossProduct, ExpandInput, KwargsList
from slipstream.sdk.authoring.groups import TaskGroup
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.basics import NOTSET, listed
from slipstream.sdk.params import ParamsDict
from slipstream.sdk.runtime.instances import TaskInstance
from slipstream.sdk.templating.rendering import field_names
from slipstream.sdk.unsupported import UnsupportedError

_SHOWN = ("custom_operator_name", "ui_color", "ui_fgcolor", "template_ext", "inherits_from_empty_operator")
_OF_EVERY_TASK = arguments_of(BaseOperator)


def refuse_nested_mapping(group: TaskGroup | None) -> None:
    if mapped := group and group._sdk_closest_mapped():
        raise UnsupportedError(f"mapping inside the mapped group {mapped.group_id!r}, as in Airflow,")


def _check_names(operator_class: type[BaseOperator], names: Iterable[str]) -> None:
    known = arguments_of(operator_class)
    for name in names:
        if name not in known and name != "provide_context":
            hint = checks.suggestion(name, known)
            raise TypeError(f"{operator_class.__name__} takes no argument {name!r}{hint}")


class OperatorPartial:
    """An operator with the arguments that all of its instances share. It is a task once it is expanded."""

    def __init__(self, operator_class: type[BaseOperator], kwargs: dict[str, Any]) -> None:
        _check_names(operator_class, kwargs)
        dag, group = scope.place(kwargs.get("dag"), kwargs.get("task_group"))
        self.operator_class = operator_class
        self.kwargs: dict[str, Any] = kwargs | {"dag": dag, "task_group": group}

    def expand(self, /, **mapped: Any) -> "MappedOperator":
        refuse_nested_mapping(self.kwargs["task_group"])
        _check_names(self.operator_class, mapped)
        return self.over(CrossProduct(mapped, self.kwargs))

    def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> "MappedOperator":
        """Unless `strict` is off, an instance fails if it is given an argument that `partial` has."""
        refuse_nested_mapping(self.kwargs["task_group"])
        return self.over(KwargsList(kwargs), strict=strict)

    def over(
        self, expand_input: ExpandInput, *, strict: bool = True, calls: bool = False
    ) -> "MappedOperator":
        general = {name: value for name, value in self.kwargs.items() if name in _OF_EVERY_TASK}
        return MappedOperator(plan=(self, expand_input, strict, calls), **general)


class MappedOperator(BaseOperator):
    """Represents a mapped task in the DAG.

    `_sdk_unmap` constructs the real operator in each instance's process.
    """

    is_mapped = True
    template_fields = ("templated_arguments",)  # searched for XComArgs and templates

    def __init__(self, *, plan: tuple[OperatorPartial, ExpandInput, bool, bool], **kwargs: Any) -> None:
        # `_calls`: the mapped arguments are those of a `@task` function, and not of the constructor.
        partial, self.expand_input, self._strict, self._calls = plan
        self._class = kind = partial.operator_class
        super().__init__(**kwargs)
        default_args = kwargs["default_args"]
        self.partial_kwargs: dict[str, Any] = partial.kwargs | {"default_args": default_args}
        vars(self).update({name: getattr(kind, name) for name in _SHOWN})
        self._sdk_may_skip = getattr(kind, "_sdk_may_skip", None)
        self.python_callable = partial.kwargs.get("python_callable")
        fields = set(field_names(kind.template_fields))
        self.templated_arguments = [
            [value for name, value in (default_args | partial.kwargs).items() if name in fields],
            self.expand_input.parts,
        ]
        self._callbacks = {name: listed(getattr(self, name)) for name in checks.TASK_CALLBACK_NAMES}
        self._as_constructed = dict(vars(self))

    @property
    def operator_class(self) -> type[BaseOperator]:
        return self._class

    def iter_mapped_dependencies(self) -> Iterator[BaseOperator]:
        return iter(self.expand_input.producers)

    def _sdk_unmap(self, ti: TaskInstance) -> BaseOperator:
        mapped, received = self.expand_input.arguments(ti)
        kwargs = dict(self.partial_kwargs)
        if self._calls:
            kwargs["op_kwargs"] = self._merged(kwargs["op_kwargs"], mapped)
        else:
            kwargs = self._merged(kwargs, mapped)
        if self.dag.params and isinstance(own := kwargs.get("params") or {}, Mapping):
            kwargs["params"] = params = ParamsDict(self.params)  # with the DAG's as they were for this task
            params.merge(own)
        scope.unmapping.append(self)
        try:
            task = self._class(**kwargs)
        finally:
            scope.unmapping.pop()
        # Copy the attributes that the DAG file assigned after `expand`, such as a callback or `is_setup`.
        for name, value in vars(self).items():
            if name != "_as_constructed" and self._as_constructed.get(name, NOTSET) is not value:
                vars(task)[name] = value
        for name in checks.TASK_CALLBACK_NAMES:  # the DAG file may also have appended to these
            added = [each for each in listed(getattr(self, name)) if each not in self._callbacks[name]]
            if added and getattr(task, name) is not getattr(self, name):
                setattr(task, name, [*listed(getattr(task, name)), *added])
        task._sdk_received = ById(received)
        task._sdk_is_prepared = True  # Airflow calls no `prepare_template` for a mapped task
        return task

    def _merged(self, fixed: Mapping[str, Any], mapped: Mapping[str, Any]) -> dict[str, Any]:
        if self._strict and (both := fixed.keys() & mapped.keys()):
            raise TypeError(f"the argument {min(both)!r} is given to both partial() and expand_kwargs()")
        return {**fixed, **mapped}
