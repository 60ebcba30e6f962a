"""What providers' operators and hooks use to work with a task's function and context."""

from collections.abc import Callable, Collection, Mapping, MutableMapping
from typing import Any, Self

from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.operators.python import determine_kwargs
from slipstream.sdk.runtime.context import Context

DEFAULT_FORMAT_PREFIX = "airflow.ctx."
_VARIABLE_PREFIX = "AIRFLOW_CTX_"
AIRFLOW_VAR_NAME_FORMAT_MAPPING = {
    f"AIRFLOW_CONTEXT_{name.upper()}": {
        "default": DEFAULT_FORMAT_PREFIX + name,
        "env_var_format": _VARIABLE_PREFIX + name.upper(),
    }
    for name in ["dag_id", "task_id", "logical_date", "try_number", "dag_run_id", "dag_owner", "dag_email"]
}


def context_to_airflow_vars(context: Mapping[str, Any], in_env_var_format: bool = False) -> dict[str, str]:
    variables: dict[str, str] = context["ti"].variables()
    if in_env_var_format:
        return variables
    return {
        DEFAULT_FORMAT_PREFIX + name.removeprefix(_VARIABLE_PREFIX).lower(): value
        for name, value in variables.items()
    }


def context_merge(context: MutableMapping[str, Any], *args: Any, **kwargs: Any) -> None:
    context.update(*args, **kwargs)


class KeywordParameters:
    def __init__(self, kwargs: Mapping[str, Any]) -> None:
        self._kwargs = kwargs

    @classmethod
    def determine(cls, func: Callable[..., Any], args: Collection[Any], kwargs: Mapping[str, Any]) -> Self:
        return cls(determine_kwargs(func, args, kwargs))

    def unpacking(self) -> Mapping[str, Any]:
        return self._kwargs


class BaseAsyncOperator(BaseOperator):
    """A subclass implements `aexecute`."""

    is_async = True

    async def aexecute(self, context: Context) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no aexecute method")

    def execute(self, context: Context) -> Any:
        import asyncio

        return asyncio.run(self.aexecute(context))
