"""Finds the members of `ti`, `dag_run` and `dag` that most tasks never use.

Each of the three has a module of such members, which is imported when the first of them is looked up.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

from slipstream.sdk.unsupported import refusal

_F = TypeVar("_F", bound=Callable[..., Any])
_MODULES = {"ti": "instance_members", "dag_run": "run_members", "dag": "dag_members"}
# Every parse or task asks whether an object has these or some callback, which must import nothing.
_PROBED = ("template_fields", "resolve", "serialize", "task_group")
_CLASSES = {"TaskInstance": "ti", "DagRun": "dag_run"}


class Members(dict[str, Any]):
    """Descriptors by name, as a class would hold them. The decorators name one after its function."""

    def method(self, function: _F) -> _F:
        self[function.__name__] = function
        return function

    def static(self, function: _F) -> _F:
        self[function.__name__] = staticmethod(function)
        return function

    def attribute(self, function: _F) -> _F:
        self[function.__name__] = property(function)
        return function


def _find(known_as: str, name: str) -> Any:
    if name.startswith(("_", "on_")) or name in _PROBED:
        return None
    return import_module(f"slipstream.sdk.models.{_MODULES[known_as]}").MEMBERS.get(name)


def look_up(holder: object, known_as: str, name: str) -> Any:
    if (member := _find(known_as, name)) is None:
        raise AttributeError(refusal(f"{known_as}.{name}"))
    return member.__get__(holder)


def on_class(class_name: str, name: str) -> Callable[..., Any] | None:
    """A method that is called on its class. There an attribute stands for a column, so it gives None."""
    member = _find(_CLASSES[class_name], name) if class_name in _CLASSES else None
    return None if member is None or isinstance(member, property) else member.__get__(None, object)
