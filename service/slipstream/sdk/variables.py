"""Airflow's Variable, which is read from AIRFLOW_VAR_* if that is set, and otherwise from the database."""

import json
import os
from functools import wraps
from typing import Any

from slipstream.common.airflow_config import VARIABLE_PREFIX, secrets_of_variable
from slipstream.protocol.calls import FindVariableKeys, GetSetting, SetVariable
from slipstream.sdk.basics import NOTSET, LoggingMixin
from slipstream.sdk.exceptions import AirflowRuntimeError
from slipstream.sdk.runtime.channel import ask
from slipstream.sdk.runtime.masking import hide_variable_secrets
from slipstream.sdk.runtime.reporting import say
from slipstream.sdk.unsupported import refuses


class VariableNotFound(AirflowRuntimeError, KeyError):
    """Airflow 3 raises AirflowRuntimeError for a missing variable, and Airflow 2 raises KeyError."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote it


def _in_thread(method: Any) -> Any:
    """The async form of a class method."""

    @wraps(method.__func__, assigned=(), updated=())
    async def call(*args: Any, **kwargs: Any) -> Any:
        import asyncio

        return await asyncio.to_thread(method.__func__, *args, **kwargs)

    return classmethod(call)


@refuses("check_for_write_conflict id is_encrypted on_db_load rotate_fernet_key")
class Variable(LoggingMixin):
    def __init__(
        self, key: str, value: Any = None, description: str | None = None, *, val: Any = None
    ) -> None:
        """An instance is only a record, as in Airflow. `val` is Airflow 2's name for `value`."""
        self.key, self.description = key, description
        self.set_val(value if val is None else val)

    def get_val(self) -> Any:
        return self.value

    def set_val(self, value: Any) -> None:
        self.value = value

    val = property(get_val, set_val)

    @classmethod
    def get(
        cls, key: str, default: Any = NOTSET, deserialize_json: bool = False, *, default_var: Any = NOTSET
    ) -> Any:
        """`default_var` is Airflow 2's name for `default`."""
        text = cls.get_variable_from_secrets(key)
        if text is None:
            if default is NOTSET and default_var is NOTSET:
                raise VariableNotFound(f"Variable {key} does not exist")
            return default_var if default is NOTSET else default
        try:
            return json.loads(text) if deserialize_json else text
        except json.JSONDecodeError as error:
            error.add_note(f"while reading the variable {key!r} as JSON")
            raise

    @staticmethod
    def get_variable_from_secrets(key: str) -> str | None:
        text = os.environ.get(VARIABLE_PREFIX + key.upper())
        if text is None:
            text = ask(GetSetting(kind="variable", key=str(key))).text
        if text is not None:
            hide_variable_secrets(secrets_of_variable(key, text))
        return text

    @classmethod
    def keys(cls, prefix: str | None = None) -> list[str]:
        """Those in the database, as in Airflow, and not those in the environment."""
        return list(ask(FindVariableKeys(prefix=prefix or "")).keys)

    @classmethod
    def set(
        cls,
        key: str,
        value: Any,
        description: str | None = None,
        serialize_json: bool = False,
        session: object = None,
    ) -> None:
        text = json.dumps(value, indent=2) if serialize_json else str(value)
        hide_variable_secrets(secrets_of_variable(key, text))
        if (name := VARIABLE_PREFIX + key.upper()) in os.environ:
            say(f"The variable {key!r} is stored, but {name} is set and is read in its place")
        ask(SetVariable(key=str(key), value=text, description=description))

    @classmethod
    def setdefault(
        cls, key: str, default: Any, description: str | None = None, deserialize_json: bool = False
    ) -> Any:
        if (value := cls.get(key, None, deserialize_json)) is not None:
            return value
        if default is None:
            raise ValueError("Default Value must be set")
        cls.set(key, default, description, serialize_json=deserialize_json)
        return default

    @classmethod
    def update(cls, key: str, value: Any, serialize_json: bool = False, session: object = None) -> None:
        """Like `set`, but the variable must exist."""
        cls.get(key)
        cls.set(key, value, serialize_json=serialize_json)

    @classmethod
    def delete(cls, key: str, session: object = None) -> int:
        """How many were deleted."""
        return int(ask(SetVariable(key=str(key), value=None)).text is not None)

    aget, aset, adelete, akeys = map(_in_thread, (get, set, delete, keys))


class _Values:
    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json

    def get(self, key: str, default: Any = NOTSET) -> Any:
        return Variable.get(key, default, self._as_json)

    def __getitem__(self, key: str) -> Any:
        return self.get(key)

    def __getattr__(self, key: str) -> Any:
        if key.startswith("__") or key == "_as_json":  # copying and pickling ask for these
            raise AttributeError(key)
        return self.get(key)

    def __repr__(self) -> str:
        return "<variables>"


def var_accessor() -> dict[str, _Values]:
    """The context's `var`."""
    return {"json": _Values(as_json=True), "value": _Values(as_json=False)}
