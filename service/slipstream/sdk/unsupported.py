"""Errors and stand-ins for the parts of Airflow that Slipstream lacks. Each error names the feature."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn, TypeVar, cast

_Class = TypeVar("_Class", bound=type)
_Function = TypeVar("_Function", bound=Callable[..., Any])


def refusal(what: str) -> str:
    return f"{what} is not supported by Slipstream"


class UnsupportedError(Exception):
    def __init__(self, what: str) -> None:
        super().__init__(refusal(what))


def unsupported(what: str) -> Callable[..., NoReturn]:
    """A method that refuses to be called."""

    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise UnsupportedError(what)

    return refuse


class _RefusedMember:
    """Reading it raises an AttributeError, so `hasattr` is false. An instance may still set its own."""

    def __init__(self, kind: type, name: str) -> None:
        self._kind, self._name = kind, name

    def __get__(self, instance: object, owner: type) -> Any:
        later: Any = super(self._kind, owner if instance is None else instance)
        if hasattr(later, self._name):  # a mixin has it
            return getattr(later, self._name)
        raise AttributeError(refusal(f"{owner.__name__}.{self._name}"))


def refuses(names: str) -> Callable[[_Class], _Class]:
    """Has a class name these members of Airflow's in its error, rather than seem to have a typing mistake."""

    def decorate(kind: _Class) -> _Class:
        for name in names.split():
            setattr(kind, name, _RefusedMember(kind, name))
        return kind

    return decorate


def refuses_arguments(*names: str) -> Callable[[_Function], _Function]:
    """Has a function name these keyword arguments of Airflow's in its error."""

    def decorate(function: _Function) -> _Function:
        @wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            for name in kwargs.keys() & names:
                raise UnsupportedError(f"{function.__qualname__}({name}=...)")
            return function(*args, **kwargs)

        vars(checked)["refused_arguments"] = names
        return cast(_Function, checked)

    return decorate


class SubDagOperator:
    """Can be imported, since some DAG files still import it without using it, but cannot be constructed."""

    def __init__(self, *_args: object, **_kwargs: object) -> None:
        raise UnsupportedError("SubDagOperator, which TaskGroup has replaced,")


# Providers import these from Airflow's server, and no operator uses them.
AssetDetails = unsupported("AssetDetails")
AssetAliasDetails = unsupported("AssetAliasDetails")
expand_alias_to_assets = unsupported("expand_alias_to_assets")
