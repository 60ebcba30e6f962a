"""What a Param's schema says of the texts within a value."""

import re
from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]


def texts_with_schemas(value: object, schemas: list[Any]) -> Iterator[tuple[str, list[Schema]]]:
    """Each string in a value, keys too, with the schemas that apply to it.

    Values that a schema lists in `enum` or `const` are left out.
    """
    own = list(_with_alternatives(schemas))
    if any(value in schema.get("enum", ()) or value == schema.get("const") for schema in own):
        return
    if isinstance(value, str):
        yield value, own
    elif isinstance(value, dict):
        for key, item in value.items():
            named = [{"const": key} for schema in own if key in schema.get("properties", ())]
            yield from texts_with_schemas(key, named + [schema.get("propertyNames") for schema in own])
            yield from texts_with_schemas(item, [_of_property(schema, key) for schema in own])
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from texts_with_schemas(item, [_of_item(schema, position) for schema in own])


def matched_parts(text: str, schemas: list[Schema]) -> list[range]:
    """The parts of the text that the schemas' patterns match. A pattern says nothing about the rest."""
    matches = (re.search(schema["pattern"], text) for schema in schemas if "pattern" in schema)
    return [range(*found.span()) for found in matches if found]


def _with_alternatives(schemas: list[Any]) -> Iterator[Schema]:
    for schema in schemas:
        if isinstance(schema, dict):
            yield schema
            for keyword in ("allOf", "anyOf", "oneOf"):
                yield from _with_alternatives(schema.get(keyword, []))


def _of_property(schema: Schema, key: str) -> object:
    return schema.get("properties", {}).get(key, schema.get("additionalProperties"))


def _of_item(schema: Schema, position: int) -> object:
    first = schema.get("prefixItems", ())
    return first[position] if position < len(first) else schema.get("items")
