"""How Slipstream refuses the parts of Airflow that it lacks: always by name."""

from collections.abc import Callable
from typing import Any, NoReturn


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


class Unavailable:
    """A value of the context that can be passed around, but not used."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> NoReturn:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        self.__getitem__(attribute)

    def __getitem__(self, key: object) -> NoReturn:
        raise UnsupportedError(f"{self._name!r} in a task's context")

    def __repr__(self) -> str:
        return f"<{refusal(self._name)}>"
