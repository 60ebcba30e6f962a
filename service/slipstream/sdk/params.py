"""A DAG's parameters: defaults that a run's conf overrides."""

import copy
import json
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from slipstream.common import values
from slipstream.common.copying import IMMUTABLE, snapshot
from slipstream.common.words import storable
from slipstream.core.dag.param_types import holds_whole_float, with_integers
from slipstream.core.dag.params import MISSING, constrains, problem_with
from slipstream.sdk.basics import NOTSET, Resolvable
from slipstream.sdk.exceptions import ParamValidationError
from slipstream.sdk.unsupported import refuses


@refuses("CLASS_IDENTIFIER deserialize serialize source")
class Param:
    """A default value, with a description and JSON Schema keywords."""

    inherited_from: "Param | None" = None  # the DAG's param, if this is a task's copy of it
    _is_shared = False  # several tasks hold this copy, so its value is copied again before it is handed out
    _for_tasks: "Param | None" = None

    def __init__(self, default: Any = NOTSET, description: str | None = None, **schema: Any) -> None:
        self.value = default
        self.description = description
        self.schema: dict[str, Any] = schema.get("schema", schema)

    def _copy(self, *, shared: bool) -> "Param":
        clone = copy.copy(self)
        clone.value, clone.inherited_from = snapshot(self.value), self.inherited_from or self
        clone._is_shared, clone._for_tasks = shared, None
        return clone

    def _as_it_is_now(self) -> "Param":
        """A copy for a new task. Tasks share it until the value changes, so that many cost little memory."""
        try:
            if (last := self._for_tasks) and (last.value is self.value or last.value == self.value):
                return last
        except (ValueError, TypeError):
            pass  # an array, for one, cannot be compared
        self._for_tasks = self._copy(shared=True)
        return self._for_tasks

    @property
    def has_value(self) -> bool:
        return self.value is not NOTSET and self.value is not None

    @property
    def needs_check(self) -> bool:
        return self.value is NOTSET or constrains(self.schema)

    def problem(self) -> str | None:
        if self.value is NOTSET:
            return MISSING
        return problem_with(_shown(self.value), _shown(self.schema)) if self.needs_check else None

    def resolve(self, value: Any = NOTSET, suppress_exception: bool = False) -> Any:
        """The value given, which it keeps, or else the default, if it fits the schema."""
        candidate = self if value is NOTSET else Param(value, schema=self.schema)
        if problem := candidate.problem():
            if suppress_exception:
                return None
            raise ParamValidationError(problem)
        self.value = candidate.value
        return self.typed(self.value)

    def typed(self, value: Any) -> Any:
        """The value, with an int wherever it has a float such as 5.0 and the schema asks for an integer."""
        if not (constrains(self.schema) and holds_whole_float(value)):
            return value
        schema = _shown(self.schema)
        # This saves each task from importing jsonschema for a param such as Param(1.0, type="number").
        may_want_integer = any(word in str(schema) for word in ("integer", "enum", "const"))
        return with_integers(value, schema) if may_want_integer and not problem_with(value, schema) else value

    def dump(self) -> dict[str, Any]:
        value = None if self.value is NOTSET else self.value
        return {"value": value, "description": self.description, "schema": self.schema}


@refuses("deserialize filter_params_by_source serialize suppress_exception")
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

    @classmethod
    def inherited(cls, of_dag: Mapping[str, Any] | None) -> "ParamsDict":
        """A DAG's params as they are now, for a task. A later change on one side does not reach the other."""
        params = cls()
        for name, param in (of_dag if type(of_dag) is ParamsDict else cls(of_dag)).declared.items():
            params.declared[name] = param._as_it_is_now()
        return params

    def get_param(self, key: str) -> Param:
        if self.declared[key]._is_shared:
            self.declared[key] = self.declared[key]._copy(shared=False)
        return self.declared[key]

    def __copy__(self) -> "ParamsDict":
        return ParamsDict(self)

    def dump(self) -> dict[str, Any]:
        return self.typed(self)

    def typed(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The given values, with each declared param converted to the type that its schema asks for."""
        declared = self.declared
        return {name: declared[name].typed(v) if name in declared else v for name, v in given.items()}

    def validate(self, names: Iterable[str] | None = None) -> dict[str, Any]:
        """Check that the named params, or else all, have values that fit their schemas, and return the
        values.
        """
        for name in self.declared if names is None else names:
            if problem := self.declared[name].problem():
                raise ParamValidationError(f"the param {name!r} is not valid: {problem}")
        return self.dump()

    def described(self) -> str:
        """The params as JSON text, for `DagSpec.params`."""
        described = {
            str(name): {
                "value": _shown(self[name]),
                "description": storable(param.description) if param.description else None,
                "schema": _shown(param.schema),
                **({"required": True} if param.value is NOTSET else {}),
            }
            for name, param in self.declared.items()
        }
        return json.dumps(described)

    def __getitem__(self, key: str) -> Any:
        value = self.declared[key].value
        if type(value) not in IMMUTABLE:
            value = self.get_param(key).value
        return None if value is NOTSET else value

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(value, Param):
            # A new Param, since other DAGs or tasks may hold the old one.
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


def _shown(value: object) -> Any:
    """A value as JSON, for display.

    Tasks read their params from the DAG file itself, so a default need not be storable.
    """
    try:
        return json.loads(values.plain(values.encode(value)))
    except values.UnstorableError:
        return f"<{type(value).__name__}>"


class DagParam(Resolvable):
    """Stands for a param's value in a run. The arguments of a `@dag` function are these."""

    def __init__(self, name: str) -> None:
        self.name = name

    def resolve(self, context: Mapping[str, Any]) -> Any:
        return context["params"][self.name]

    def __str__(self) -> str:
        """A template for the value, so that it works in an f-string."""
        return f"{{{{ params[{self.name!r}] }}}}"
