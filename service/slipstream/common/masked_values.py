"""Masks the secrets in a stored value for display, and restores them when an edited copy is saved.

Both replace single scalars in the JSON text, so spacing, the order of keys and the spelling of numbers stay.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from slipstream.common.errors import InvalidError
from slipstream.common.masking import MASK, is_sensitive, secrets_in, structure_of

Mask = Callable[[str], str]
_Path = tuple[str | int, ...]
_Replacement = tuple["_Json", str]
_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[\[\]{}]|[^\s,:\[\]{}"]++')
_WORDS = ("true", "false", "null")
_REMEDY = "send the real value there, or store it verbatim if the stars are meant"


class _Json(NamedTuple):
    """A value within valid JSON text."""

    token: str  # a scalar as it is written, or the opening bracket
    start: int
    string: str | None
    children: list[tuple[str | int, "_Json"]]  # by key or by position
    has_mask: bool

    @property
    def is_scalar(self) -> bool:
        return self.token not in ("[", "{")

    def scalars(self, path: _Path = ()) -> Iterator[tuple[_Path, "_Json"]]:
        if self.is_scalar:
            yield path, self
        for key, child in self.children:
            yield from child.scalars((*path, key))

    def strings(self) -> dict[_Path, str]:
        """The strings within this value that contain no mask, by path."""
        return {path: one.string for path, one in self.scalars() if one.string and not one.has_mask}

    def comparison_key(self) -> Hashable:
        """A key that is equal for two ways of writing the same value. Unlike in Python, 0 is not false."""
        if self.is_scalar:
            return self.token if self.string is None else (self.string,)
        return self.token, frozenset((key, child.comparison_key()) for key, child in self.children)

    def encode_string(self, string: str) -> str:
        return json.dumps(string, ensure_ascii=self.token.isascii())


def _parsed(text: str) -> _Json:
    tokens = _TOKEN.finditer(text)

    def value(token: re.Match[str]) -> _Json:
        if token[0] not in ("[", "{"):
            string = json.loads(token[0]) if token[0].startswith('"') else None
            return _Json(token[0], token.start(), string, [], MASK in (string or ""))
        children: list[tuple[str | int, _Json]] = []
        while (inner := next(tokens))[0] not in ("]", "}"):
            is_member = token[0] == "{"
            children.append(
                (json.loads(inner[0]), value(next(tokens))) if is_member else (len(children), value(inner))
            )
        return _Json(token[0], token.start(), None, children, any(child.has_mask for _, child in children))

    return value(next(tokens))


def _replaced(text: str, replacements: Iterable[_Replacement]) -> str:
    """Apply the replacements, which must be in the order of their positions in the text."""
    pieces, end = [], 0
    for scalar, token in replacements:
        pieces += [text[end : scalar.start], token]
        end = scalar.start + len(scalar.token)
    return "".join([*pieces, text[end:]])


def shown(mask: Mask, text: str, *, sensitive: bool) -> str:
    """A value as it is displayed, with its secrets masked.

    `mask` hides the known secrets in a text. If `sensitive`, everything but the keys of JSON is hidden.
    """
    if structure_of(text) is None:
        return MASK if sensitive else mask(text)
    try:
        return _replaced(text, _hidden(mask, _parsed(text), sensitive))
    except RecursionError:
        return MASK


def _hidden(mask: Mask, value: _Json, sensitive: bool) -> Iterator[_Replacement]:
    for key, child in value.children:
        yield from _hidden(mask, child, sensitive or is_sensitive(key))
    if value.is_scalar and value.token not in _WORDS:
        text = value.token if value.string is None else value.string
        if (masked := shown(mask, text, sensitive=sensitive)) != text:
            yield value, value.encode_string(masked)


class _AmbiguousMaskError(Exception):
    """A mask could stand for more than one secret, or for none."""


def restored(field: str, new: str, old: str | None, as_shown: str | None, *, sensitive: bool) -> str:
    """`new`, with the secrets of `old` put back where it still has the masks of `as_shown`.

    Everything else stays as it was sent.
    """
    if MASK not in new or new == old:
        return new
    if old is None or as_shown is None or old == as_shown:
        if MASK in secrets_in(new, sensitive=sensitive) and MASK not in secrets_in(old, sensitive=sensitive):
            raise InvalidError(
                field, f"{MASK} stands for a masked secret, and there is none to keep; {_REMEDY}"
            )
        return new
    try:
        return _merged(new, old, as_shown)
    except (_AmbiguousMaskError, RecursionError):
        raise InvalidError(
            field,
            f"it is not clear which secret a moved or edited {MASK} stands for; {_REMEDY}",
        ) from None


def _merged(new: str, old: str, as_shown: str) -> str:
    if new in (old, as_shown, MASK):
        return old
    if structure_of(new) is None or structure_of(as_shown) is None:
        raise _AmbiguousMaskError
    merge = _Merge(_parsed(old), _parsed(as_shown))
    return _replaced(new, merge.replacements(_parsed(new)))


class _Merge:
    """Puts secrets back into edited JSON.

    A secret stays with its key in an object, and with its entry in a list.
    """

    def __init__(self, real: _Json, seen: _Json) -> None:
        """`real` is the stored value and `seen` its masked form, so the two differ only in scalars."""
        self._real, self._seen = real, seen
        self._has_parallel_lists = _has_identical_masked_entries(seen)
        # For each changed scalar: its key, its value as it was displayed, and its new value.
        self._changes: list[tuple[str | int, _Json, _Json]] = []

    def replacements(self, new: _Json) -> list[_Replacement]:
        found = list(self._within("", new, self._real, self._seen))
        if self._has_moved_labels():
            raise _AmbiguousMaskError
        return found

    def _has_moved_labels(self) -> bool:
        """Whether values that identify secrets have moved.

        If two hosts have changed places, there is no way to tell whether their passwords should move too.
        """
        seen = [scalar for _, scalar in self._seen.scalars()]
        if sum(scalar.has_mask for scalar in seen) < 2:
            return False
        strings = {scalar.string for scalar in seen if scalar.string and scalar.string != MASK}
        numbers = {(key, was.token) for key, was, _ in self._changes if was.token not in _WORDS}
        return any(now.string in strings or (key, now.token) in numbers for key, _, now in self._changes)

    def _within(self, key: str | int, new: _Json, real: _Json, seen: _Json) -> Iterator[_Replacement]:
        if new.is_scalar and seen.is_scalar:
            yield from self._scalar(key, new, real, seen)
            return
        old = {
            name: (one, other) for (name, one), (_, other) in zip(real.children, seen.children, strict=True)
        }
        if new.token != seen.token:
            old = {}
        elif new.token == "[" and new.has_mask:
            old = {name: old[was] for name, was in _origins(new, real, seen).items()}
        elif new.token == "[" and not self._has_parallel_lists:
            return
        if new.is_scalar and new.has_mask:
            raise _AmbiguousMaskError
        for name, child in new.children:
            if name in old:
                yield from self._within(name if new.token == "{" else key, child, *old[name])
            elif child.has_mask:
                raise _AmbiguousMaskError

    def _scalar(self, key: str | int, new: _Json, real: _Json, seen: _Json) -> Iterator[_Replacement]:
        if new.comparison_key() == seen.comparison_key():
            if real.token != seen.token:
                yield new, real.token
            return
        self._changes.append((key, seen, new))
        if new.has_mask and new.string != real.string:
            if real.token == seen.token or new.string is None or real.string is None or seen.string is None:
                raise _AmbiguousMaskError
            yield new, real.encode_string(_merged(new.string, real.string, seen.string))


def _has_identical_masked_entries(value: _Json) -> bool:
    """Whether a list has masked entries that differ only in their position.

    Another list may then say, by position, what each of them is for.
    """
    masked = [child for _, child in value.children if child.has_mask]
    is_such_a_list = value.token == "[" and len({child.comparison_key() for child in masked}) < len(masked)
    return is_such_a_list or any(map(_has_identical_masked_entries, masked))


def _origins(new: _Json, real: _Json, seen: _Json) -> dict[str | int, int]:
    """The earlier position of each masked entry of a list. An entry is left out if that is ambiguous."""
    before, now = ([child.comparison_key() for _, child in one.children] for one in (seen, new))
    if now[: len(before)] == before:
        return {place: place for place in range(len(before))}
    masked = {place: child for place, (_, child) in enumerate(seen.children) if child.has_mask}
    strings = {place: child.strings() for place, child in masked.items()}
    # An edited entry is identified by its strings, such as a host name, which must all be unchanged.
    paths = list(set.intersection(*map(set, strings.values()))) if strings else []
    by_key, by_strings = defaultdict[Hashable, list[int]](list), defaultdict[Hashable, list[int]](list)
    for place in masked:
        by_key[before[place]].append(place)
        by_strings[tuple(strings[place][path] for path in paths)].append(place)
    # Entries that look alike are interchangeable only if their secrets are the same too.
    ambiguous = {
        comparison_key
        for comparison_key, places in by_key.items()
        if len({real.children[n][1].comparison_key() for n in places}) > 1
    }
    origins: dict[str | int, int] = {}
    for place, (_, child) in enumerate(new.children):
        if now[place] in by_key:
            if now[place] not in ambiguous and by_key[now[place]]:
                origins[place] = by_key[now[place]].pop()
        elif child.has_mask and paths:
            own = child.strings()
            alike = by_strings.get(tuple(map(own.get, paths)), [])
            if len(alike) == 1 and strings[alike[0]].items() <= own.items():
                origins[place] = alike[0]
    if len(set(origins.values())) < len(origins):  # a copy of an entry may be meant for another system
        raise _AmbiguousMaskError
    return origins


def restored_note(mask: Mask, note: str | None, stored: str | None) -> str | None:
    """Restore the secrets of a note that still contains its whole masked form, perhaps with text added."""
    if not (note and stored and MASK in note) or (as_shown := mask(stored)) == stored:
        return note
    if note.count(as_shown) != 1:
        raise InvalidError(
            "note",
            f"a {MASK} in it was moved or edited, so its secret would be lost; type the real value there",
        )
    return note.replace(as_shown, stored)
