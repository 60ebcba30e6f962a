"""Checks params against their JSON Schemas. jsonschema is imported only if a schema restricts values."""

import json
from collections.abc import Mapping
from typing import Any

from slipstream.common.errors import InvalidError
from slipstream.core.dag.param_types import validator_of

MISSING = "it has no default, so a value is required"

_ONLY_DESCRIBES = frozenset(
    {"title", "description", "description_md", "section", "examples", "values_display", "source"}
)
_LONGEST_PROBLEM = 500


def constrains(schema: Mapping[str, Any]) -> bool:
    return not schema.keys() <= _ONLY_DESCRIBES


def problem_with(value: Any, schema: Mapping[str, Any]) -> str | None:
    """Why the value does not fit, if it does not."""
    if not constrains(schema):
        return None
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        # With a registry of our own, a `$ref` is never fetched from the network.
        jsonschema.validate(
            value,
            schema,
            validator_of(schema),
            format_checker=jsonschema.FormatChecker(),
            registry=Registry(),
        )
    except jsonschema.ValidationError as error:
        place = "".join(f"[{step!r}]" for step in error.absolute_path)
        return _shortened(f"{error.message} (at value{place})" if place else error.message)
    except jsonschema.SchemaError as error:
        return _shortened(f"its schema is wrong: {error.message}")
    except Unresolvable as error:
        return _shortened(f"its schema refers to {error.ref!r}, which it does not contain")
    return None


def _shortened(problem: str) -> str:
    """Cuts out the middle, since a message begins with the value and ends with what is wrong."""
    half = _LONGEST_PROBLEM // 2
    return problem if len(problem) <= _LONGEST_PROBLEM else f"{problem[:half]} ... {problem[-half:]}"


def check_conf(params: str, conf: str) -> None:
    """Refuse a trigger's conf that leaves a param wrong or missing. `params` is `DagSpec.params`."""
    declared = json.loads(params)
    given = (json.loads(conf) or {}) if declared else {}
    for name, param in declared.items():
        if name in given:
            problem = problem_with(given[name], param["schema"])
        elif param.get("required"):
            problem = MISSING
        else:
            problem = problem_with(param["value"], param["schema"])
            problem = problem and f"a value is required, as the default does not fit: {problem}"
        if problem:
            raise InvalidError(f"conf.{name}", problem)
