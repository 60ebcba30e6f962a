"""Prepares a try's rendered template fields, and the label of its map index, for display."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from slipstream.common import limits
from slipstream.common.words import storable
from slipstream.sdk.runtime.instances import TaskInstance
from slipstream.sdk.runtime.masking import mask
from slipstream.sdk.templating.rendering import field_names

if TYPE_CHECKING:
    from slipstream.sdk.authoring.operator import BaseOperator

LONGEST_LABEL = 250
_DEEPEST = 20
_EMPTIABLE = (type(None), str, dict, list, tuple, set, frozenset)


class _Copier:
    """Copies a value as JSON types, up to a size limit. Strings are not cut, so that masking still works."""

    def __init__(self) -> None:
        self._remaining = 2 * limits.RENDERED_LENGTH

    def copy(self, value: Any, depth: int = 0) -> Any:
        self._remaining -= 2
        if self._remaining < 0 or depth > _DEEPEST:
            return "..."
        if value is None or (isinstance(value, int | float) and -1e300 < value < 1e300):
            return value
        if isinstance(value, dict):
            return {
                str(key): item for key, item in zip(value, self._each(value.values(), depth), strict=False)
            }
        if isinstance(value, list | tuple | set | frozenset):
            return self._each(value, depth)
        text = value if isinstance(value, str) else _as_text(value)
        self._remaining -= len(text)
        return text

    def _each(self, items: Any, depth: int) -> list[Any]:
        copies = []
        for item in items:
            spent = self._remaining < 0
            copies.append(self.copy(item, depth + 1))
            if spent:
                break
        return copies


def _as_text(value: object) -> str:
    try:
        return str(value)
    except Exception:  # showing a value must not fail its task
        return f"<{type(value).__name__}>"


def capture(task: "BaseOperator") -> dict[str, Any]:
    """Copy the template fields now, since `execute` may change them. The result is empty if they all are."""
    fields = {name: getattr(task, name, None) for name in field_names(task.template_fields)}
    for value in fields.values():
        if type(value) not in _EMPTIABLE or value:
            return {name: _Copier().copy(value) for name, value in fields.items()}
    return {}


def shown(fields: Mapping[str, Any]) -> str | None:
    """The fields as JSON for `Outcome.rendered`. Call it after the try, when all of its secrets are known."""
    if not fields:
        return None
    return json.dumps({name: _shortened(value) for name, value in mask(dict(fields)).items()})


def _shortened(value: Any) -> Any:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return value if len(text) <= limits.RENDERED_LENGTH else f"{text[: limits.RENDERED_LENGTH - 3]}..."


def map_label(ti: TaskInstance) -> str | None:
    """The label of a map index.

    It is rendered after the try, so it sees what the task put into the context.
    """
    source = ti.context.get("map_index_template") if ti.map_index >= 0 else None
    if not source:
        return None
    from slipstream.sdk.templating import jinja

    try:
        label = jinja.render(jinja.compiled(jinja.environment(ti.task.dag, native=False), source), ti.context)
    except Exception as error:
        error.add_note("while rendering map_index_template")
        raise
    return storable(mask(label))[:LONGEST_LABEL]
