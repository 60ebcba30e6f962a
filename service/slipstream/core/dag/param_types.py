"""Converts whole floats in params to integers where the schema declares an integer.

JSON Schema accepts 5.0 as the integer 5. Python code often does not, so a task gets the declared type.
"""

import copy
from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jsonschema import ValidationError

# From here on floats skip integers, so the number that was written may have been rounded.
_INEXACT = 2**53


def is_whole_float(value: object) -> bool:
    return isinstance(value, float) and value.is_integer() and abs(value) < _INEXACT


def _is_int(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def validator_of(schema: Mapping[str, Any], *, strict: bool = False) -> Any:
    """The validator class for a schema. A `strict` one accepts no float as an integer."""
    from jsonschema.validators import validator_for

    return _extended(validator_for(schema), strict)


@cache
def _extended(base: Any, strict: bool) -> Any:
    from jsonschema import ValidationError
    from jsonschema.validators import extend

    def is_integer(_: object, value: object) -> bool:
        return _is_int(value) or (not strict and is_whole_float(value))

    def enum(_: object, options: list[Any], value: object, schema: object) -> Iterator[ValidationError]:
        if not any(repr(option) == repr(value) for option in options):
            yield ValidationError("it is not written as any of the options")

    def const(validator: object, option: object, value: object, schema: object) -> Iterator[ValidationError]:
        return enum(validator, [option], value, schema)

    keywords = {"enum": enum, "const": const} if strict else {}
    types = base.TYPE_CHECKER.redefine("integer", is_integer)
    return extend(base, keywords, type_checker=types)  # type: ignore[no-untyped-call]


def holds_whole_float(value: object) -> bool:
    pending, seen = [value], set()
    while pending:
        if is_whole_float(part := pending.pop()):
            return True
        if isinstance(part, dict | list) and id(part) not in seen:
            seen.add(id(part))
            pending += part.values() if isinstance(part, dict) else part
    return False


def with_integers(value: Any, schema: Mapping[str, Any]) -> Any:
    """A copy of a value that fits the schema, with an int for each float that fits only as an integer."""
    from referencing import Registry

    errors = validator_of(schema, strict=True)(schema, registry=Registry()).iter_errors(value)
    holder = [copy.deepcopy(value)]
    for path, replacement in [fix for error in errors for fix in _fixes(error) or ()]:
        *steps, last = 0, *path
        container: Any = holder
        for step in steps:
            container = container[step]
        container[last] = copy.deepcopy(replacement)
    return holder[0]


def _fixes(error: "ValidationError") -> list[tuple[list[Any], Any]] | None:
    """The (path, value) replacements that make a strict check pass, or None if there are none."""
    value: Any = error.instance
    wanted, path = error.validator_value, list(error.absolute_path)
    if error.validator == "type":
        is_integer_wanted = "integer" in (wanted if isinstance(wanted, list) else [wanted])
        return [(path, int(value))] if is_integer_wanted and is_whole_float(value) else None
    if error.validator in ("enum", "const"):
        options = wanted if isinstance(wanted, list) and error.validator == "enum" else [wanted]
        equal = (o for o in options if o == value and isinstance(o, bool) == isinstance(value, bool))
        return [(path, option) for option in equal][:1] or None
    # Of the alternatives of an anyOf or a oneOf, the first that can be met decides.
    alternatives: dict[object, list[list[tuple[list[Any], Any]] | None]] = {}
    for cause in error.context or ():
        alternatives.setdefault(next(iter(cause.relative_schema_path), None), []).append(_fixes(cause))
    for fixes in alternatives.values():
        if None not in fixes:
            return [fix for some in fixes for fix in some or ()]
    return None
