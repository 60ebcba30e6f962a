"""Detects whether a run's conf has added an option to a command.

The field is rendered again, with a mark beside the conf's dashes or words. If a mark turns up in an option's
name, the conf wrote that option. One that the template writes, even because of the conf, has no mark.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from slipstream.sdk.templating.guard.options import NEGATIVE_NUMBER

_MARK = "qzq"  # letters, so that filters and quoting leave it alone
_MARKED_NAME = re.compile(rf"(?:--.*|-\d*){_MARK}")  # the rest of a short option is its value
_TOKEN = re.compile(r"[\w-]+")
_WORD = re.compile(r"[^\W_]+")
# Not the single dash between two words, which dates and names have.
_BESIDE_LOOSE_DASHES = re.compile(r"(?<=-)(?<![^\W_]-)(?=[^-])|(?<=[^\W_])(?=-+\Z)")
_LOOSE_DASH = re.compile(r"(?<![^\W_])-|-(?![^\W_])")
_WRITTEN_OPTION = re.compile(r"(?:(?<![\w-])-|--)[\w-]*")
_UNFINISHED_OPTION = re.compile(r"(?<![\w-])(?:-|--(?:\w+-)*)(?:[{%\0]|\Z)")
_QUOTING = re.compile(r"""\\\n|\$?['"]|\\""")

_MOST_SEARCHED = 4096  # characters of options' names, for a word that is only a part of one

# Each string in one entry of the conf, with the parts of it that a Param's pattern allows.
Texts = Mapping[str, list[range]]


class Probe(NamedTuple):
    """Marked strings for one entry of the conf.

    The other entries stay unchanged, so that the template still takes the branches that they choose.
    """

    name: str
    values: dict[str, str]
    keys: dict[str, str]


class Options:
    """The options in one rendered field. `template` is the DAG's own text, from which the field was made."""

    def __init__(self, names: list[str], echoed: list[str], template: str) -> None:
        self._names, self._template = set(names), template
        # An option that the template gives to `echo` must not explain the same option in another command.
        written = Counter(_WRITTEN_OPTION.findall(template.lower())) - Counter(echoed)
        self._unwritten = Counter(names) - written
        unwritten = " ".join(self._unwritten)
        self._words, self._searched = set(_WORD.findall(unwritten)), unwritten[:_MOST_SEARCHED]

    def probes(self, name: str, value: Any, texts: Texts) -> Iterator[Probe]:
        """The probes for one entry of the conf.

        Most confs need none, as they have no dash outside a word, and no word that occurs in an option which
        the template did not write.
        """
        dashed = [text for text in texts if _LOOSE_DASH.search(text) and not _is_number(text)]
        for mark, suspects in [(_mark_dashes, dashed), (self._mark_words, texts if self._unwritten else ())]:
            marked = {text: _outside(texts[text], text, mark) for text in suspects}
            if marked := {text: new for text, new in marked.items() if new != text}:
                yield Probe(name, marked, {})
                # Keys are marked in a separate probe, since a template that names a key cannot find it once
                # marked.
                if not marked.keys().isdisjoint(_keys({name: value})):
                    yield Probe(name, {}, marked)

    def _mark_words(self, token: str) -> str:
        def marked(word: re.Match[str]) -> str:
            lower = word[0].lower()
            return _MARK + word[0] if lower in self._words or lower in self._searched else word[0]

        return _WORD.sub(marked, token)

    def exposed_by(self, probed: list[str], texts: Texts) -> str | None:
        """An option that the conf wrote, given the names in the field as it was rendered with marks."""
        names = (name.replace(_MARK, "") for name in probed if _MARKED_NAME.match(name))
        if marked := next((name for name in names if name in self._names), None):
            return marked
        # A mark makes the text longer, so a template that cuts the text may lose the mark or the option.
        lost = self._unwritten - Counter(name.replace(_MARK, "") for name in probed)
        sent = "\0".join(_without_allowed(allowed, text) for text, allowed in texts.items()) if lost else ""
        return next((name for name in lost if name in sent), None)

    def copied_from(self, texts: Texts, carriers: list[str]) -> str | None:
        """An option that was copied from the conf.

        This is for text that came through Python code, in one of the `carriers`. It cannot be rendered again
        with marks, so it is compared with the conf.
        """
        plain = {text: _without_allowed(allowed, text) for text, allowed in texts.items()}
        for text in texts:
            sent = self._names.intersection(_WRITTEN_OPTION.findall(plain[text]))
            if added := sent & self._unwritten.keys():
                return min(added)
            # A function may have an option of that name among its own words, and not have used it.
            if sent and text not in self._template and any(text in carrier for carrier in carriers):
                return min(sent)
        if not _UNFINISHED_OPTION.search(self._template):
            return None
        words = set(_WORD.findall(" ".join(plain.values())))
        return next((name for name in self._unwritten if words.intersection(_WORD.findall(name)[-1:])), None)


def _is_number(text: str) -> bool:
    return len(text.split()) == 1 and bool(NEGATIVE_NUMBER.fullmatch(text))


def _mark_dashes(token: str) -> str:
    return _BESIDE_LOOSE_DASHES.sub(_MARK, token) if token.strip("-") else token + _MARK


def _outside(allowed: list[range], text: str, change: Callable[[str], str]) -> str:
    """Changes each token that begins outside the allowed parts."""
    return _TOKEN.sub(
        lambda token: token[0] if any(token.start() in part for part in allowed) else change(token[0]), text
    )


def _without_allowed(allowed: list[range], text: str) -> str:
    """The text in lower case, without its allowed parts and without quotes."""
    for part in allowed:
        text = text[: part.start] + " " * len(part) + text[part.stop :]
    return _QUOTING.sub("", text).lower()


def _keys(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _keys(item)
