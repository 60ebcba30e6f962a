"""Errors and stand-ins for the parts of Airflow that Slipstream lacks. Each error names the feature."""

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
    """Can be imported, since some DAG files still import it without using it, but cannot be constructed."""

    def __init__(self, *_args: object, **_kwargs: object) -> None:
        raise UnsupportedError("SubDagOperator, which TaskGroup has replaced,")


# Providers import these from Airflow's server, and no operator uses them.
AssetDetails = unsupported("AssetDetails")
AssetAliasDetails = unsupported("AssetAliasDetails")
clear_task_instances = unsupported("clear_task_instances")
expand_alias_to_assets = unsupported("expand_alias_to_assets")
