"""A DAG's parameters: defaults that a run's conf overrides."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from slipstream.sdk.basics import NOTSET
from slipstream.sdk.exceptions import ParamValidationError
from slipstream.sdk.templating import Resolvable


class Param:
    """A default value, with a description and JSON Schema keywords."""

    def __init__(self, default: Any = NOTSET, description: str | None = None, **schema: Any) -> None:
        self.value = default
        self.description = description
        self.schema: dict[str, Any] = schema.get("schema", schema)

    @property
    def has_value(self) -> bool:
        return self.value is not NOTSET and self.value is not None


class ParamsDict(MutableMapping[str, Any]):
    """Holds Param objects, and gives their values."""

    def __init__(self, dict_obj: Mapping[str, Any] | None = None) -> None:
        self.declared: dict[str, Param] = {}
        if dict_obj:
            self.merge(dict_obj)

    def merge(self, other: Mapping[str, Any]) -> None:
        """Like `update`, but keeps the other side's descriptions and schemas."""
        if not isinstance(other, Mapping):
            raise TypeError(f"params must be a dict, not {other!r:.100}")
        for name, value in (other.declared if isinstance(other, ParamsDict) else other).items():
            self[name] = value

    def get_param(self, key: str) -> Param:
        return self.declared[key]

    def dump(self) -> dict[str, Any]:
        return dict(self)

    def validate(self) -> dict[str, Any]:
        """The values, if every param has one."""
        for name, param in self.declared.items():
            if param.value is NOTSET:
                raise ParamValidationError(f"the param {name!r} has no default, and the run's conf lacks it")
        return self.dump()

    def __getitem__(self, key: str) -> Any:
        value = self.declared[key].value
        return None if value is NOTSET else value

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(value, Param):
            # A new Param, since a DAG shares its own with its tasks.
            old = self.declared.get(key)
            value = Param(value, old.description, schema=old.schema) if old else Param(value)
        self.declared[key] = value

    def __delitem__(self, key: str) -> None:
        del self.declared[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.declared)

    def __len__(self) -> int:
        return len(self.declared)

    def __repr__(self) -> str:
        return repr(self.dump())


class DagParam(Resolvable):
    """Stands for a param's value in a run. The arguments of a `@dag` function are these."""

    def __init__(self, name: str) -> None:
        self.name = name

    def resolve(self, context: Mapping[str, Any]) -> Any:
        return context["params"][self.name]

    def __str__(self) -> str:
        """A template for the value, so that it works in an f-string."""
        return f"{{{{ params[{self.name!r}] }}}}"
