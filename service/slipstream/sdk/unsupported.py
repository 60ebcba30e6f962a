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


class SubDagOperator:
    """It can be imported, as files do that no longer use it."""

    def __init__(self, *_args: object, **_kwargs: object) -> None:
        raise UnsupportedError("SubDagOperator, which TaskGroup has replaced,")


# Providers import these from Airflow's server, and no operator uses them.
AssetDetails = unsupported("AssetDetails")
AssetAliasDetails = unsupported("AssetAliasDetails")
clear_task_instances = unsupported("clear_task_instances")
expand_alias_to_assets = unsupported("expand_alias_to_assets")
