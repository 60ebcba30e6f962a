"""Showing a stored value with its secrets masked, and taking an edit of that back without misplacing them.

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
        """Those that hide nothing."""
        return {path: one.string for path, one in self.scalars() if one.string and not one.has_mask}

    def meaning(self) -> Hashable:
        """Equal for two spellings of a value. Unlike in Python, 0 is not false."""
        if self.is_scalar:
            return self.token if self.string is None else (self.string,)
        return self.token, frozenset((key, child.meaning()) for key, child in self.children)

    def respelt(self, string: str) -> str:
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
    """They come in the order of the text."""
    pieces, end = [], 0
    for scalar, token in replacements:
        pieces += [text[end : scalar.start], token]
        end = scalar.start + len(scalar.token)
    return "".join([*pieces, text[end:]])


def shown(mask: Mask, text: str, *, sensitive: bool) -> str:
    """`mask` hides the known secrets in a text. If `sensitive`, all but the keys of JSON is hidden."""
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
            yield value, value.respelt(masked)


class _UnclearError(Exception):
    """A mask could stand for more than one secret, or for none."""


def restored(field: str, new: str, old: str | None, as_shown: str | None, *, sensitive: bool) -> str:
    """`new`, with the secrets of `old` where it still has the masks of `as_shown`. All else stays as sent."""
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
    except (_UnclearError, RecursionError):
        raise InvalidError(
            field,
            f"it is not clear which secret a moved or edited {MASK} stands for; {_REMEDY}",
        ) from None


def _merged(new: str, old: str, as_shown: str) -> str:
    if new in (old, as_shown, MASK):
        return old
    if structure_of(new) is None or structure_of(as_shown) is None:
        raise _UnclearError
    merge = _Merge(_parsed(old), _parsed(as_shown))
    return _replaced(new, merge.replacements(_parsed(new)))


class _Merge:
    """A secret stays with its key in an object, and with its entry in a list."""

    def __init__(self, real: _Json, seen: _Json) -> None:
        """The two differ only in scalars."""
        self._real, self._seen = real, seen
        self._has_parallel_lists = _has_lookalikes(seen)
        self._changes: list[tuple[str | int, _Json, _Json]] = []  # a scalar's key, as it was seen, and is now

    def replacements(self, new: _Json) -> list[_Replacement]:
        found = list(self._within("", new, self._real, self._seen))
        if self._has_moved_labels():
            raise _UnclearError
        return found

    def _has_moved_labels(self) -> bool:
        """If two hosts have changed places, nothing tells whether their passwords were meant to go along."""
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
            raise _UnclearError
        for name, child in new.children:
            if name in old:
                yield from self._within(name if new.token == "{" else key, child, *old[name])
            elif child.has_mask:
                raise _UnclearError

    def _scalar(self, key: str | int, new: _Json, real: _Json, seen: _Json) -> Iterator[_Replacement]:
        if new.meaning() == seen.meaning():
            if real.token != seen.token:
                yield new, real.token
            return
        self._changes.append((key, seen, new))
        if new.has_mask and new.string != real.string:
            if real.token == seen.token or new.string is None or real.string is None or seen.string is None:
                raise _UnclearError
            yield new, real.respelt(_merged(new.string, real.string, seen.string))


def _has_lookalikes(value: _Json) -> bool:
    """Entries that only their position tells apart, so that another list may say what each is for."""
    masked = [child for _, child in value.children if child.has_mask]
    is_such_a_list = value.token == "[" and len({child.meaning() for child in masked}) < len(masked)
    return is_such_a_list or any(map(_has_lookalikes, masked))


def _origins(new: _Json, real: _Json, seen: _Json) -> dict[str | int, int]:
    """For the masked entries of a list: where each was before. One that cannot be told is left out."""
    before, now = ([child.meaning() for _, child in one.children] for one in (seen, new))
    if now[: len(before)] == before:
        return {place: place for place in range(len(before))}
    masked = {place: child for place, (_, child) in enumerate(seen.children) if child.has_mask}
    strings = {place: child.strings() for place, child in masked.items()}
    # An entry that was edited is known by its strings, such as a host's name, none of which may have changed.
    paths = list(set.intersection(*map(set, strings.values()))) if strings else []
    by_meaning, by_strings = defaultdict[Hashable, list[int]](list), defaultdict[Hashable, list[int]](list)
    for place in masked:
        by_meaning[before[place]].append(place)
        by_strings[tuple(strings[place][path] for path in paths)].append(place)
    # Entries that look alike are interchangeable only if their secrets are the same too.
    unclear = {
        meaning
        for meaning, places in by_meaning.items()
        if len({real.children[n][1].meaning() for n in places}) > 1
    }
    origins: dict[str | int, int] = {}
    for place, (_, child) in enumerate(new.children):
        if now[place] in by_meaning:
            if now[place] not in unclear and by_meaning[now[place]]:
                origins[place] = by_meaning[now[place]].pop()
        elif child.has_mask and paths:
            own = child.strings()
            alike = by_strings.get(tuple(map(own.get, paths)), [])
            if len(alike) == 1 and strings[alike[0]].items() <= own.items():
                origins[place] = alike[0]
    if len(set(origins.values())) < len(origins):  # a copy of an entry may be meant for another system
        raise _UnclearError
    return origins


def restored_note(mask: Mask, note: str | None, stored: str | None) -> str | None:
    """A note that comes back as it was shown, perhaps with more around it, keeps its secrets."""
    if not (note and stored and MASK in note) or (as_shown := mask(stored)) == stored:
        return note
    if note.count(as_shown) != 1:
        raise InvalidError(
            "note",
            f"a {MASK} in it was moved or edited, so its secret would be lost; type the real value there",
        )
    return note.replace(as_shown, stored)
