"""Showing stored text with its secrets masked, and taking it back without losing them."""

import json
from typing import Any

from slipstream.core.errors import InvalidError
from slipstream.core.masking import MASK, is_sensitive, structure_of
from slipstream.scheduler.secrets import Secrets


def shown(secrets: Secrets, text: str, *, sensitive: bool) -> str:
    """Text with no secret in it stays exactly as it is."""
    structure = structure_of(text)
    if structure is None:
        return MASK if sensitive else secrets.mask(text)
    try:
        masked = _masked(secrets, structure, sensitive)
    except RecursionError:
        return MASK
    return text if masked == structure else json.dumps(masked, ensure_ascii=False)


def _masked(secrets: Secrets, value: Any, sensitive: bool) -> Any:
    if isinstance(value, dict):
        return {key: _masked(secrets, item, sensitive or is_sensitive(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(secrets, item, sensitive) for item in value]
    if isinstance(value, str):
        return shown(secrets, value, sensitive=sensitive)
    return MASK if sensitive and value is not None and not isinstance(value, bool) else value


def restored(field: str, new: str, old: str | None, as_shown: str | None) -> str:
    """`new`, in which whatever was sent back still masked is as it was."""
    if old is None and new == MASK:
        raise InvalidError(field, f"{MASK} stands for a masked value, and there is none to keep")
    if old is None or as_shown is None or old == as_shown or MASK not in new:
        return new
    if new in (old, as_shown, MASK):
        return old
    structures = [structure_of(text) for text in (new, old, as_shown)]
    if None in structures:
        raise _unplaceable(field)
    return json.dumps(_merged(field, *structures), ensure_ascii=False)


def _merged(field: str, new: Any, old: Any, as_shown: Any) -> Any:
    if new in (old, as_shown):
        return old
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: _merged(field, item, old.get(key), as_shown.get(key)) for key, item in new.items()}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return [_merged(field, *items) for items in zip(new, old, as_shown, strict=True)]
    if isinstance(new, str) and isinstance(old, str) and (old != as_shown or MASK in old):
        return restored(field, new, old, as_shown)
    if MASK in json.dumps(new):
        raise _unplaceable(field)
    return new


def restored_note(secrets: Secrets, note: str | None, stored: str | None) -> str | None:
    """A note that comes back as it was shown, perhaps with more around it, keeps its secrets."""
    if not (note and stored and MASK in note) or (as_shown := secrets.mask(stored)) == stored:
        return note
    if as_shown not in note:
        raise _unplaceable("note")
    return note.replace(as_shown, stored, 1)


def _unplaceable(field: str) -> InvalidError:
    return InvalidError(
        field, f"a {MASK} in it was moved or edited, so its secret would be lost; send the real value there"
    )
