"""Whether a run's conf has changed the structure of a command or a statement.

The field is rendered a second time, from a twin of the conf in which each special character is a letter.
If the two results differ in structure, some of those characters have become code. This holds whatever
the template did with the text in between, and so it also recognises any quoting that works.
"""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from slipstream.sdk.exceptions import AirflowFailException
from slipstream.sdk.guard.syntax import LANGUAGES

FRAGMENT = 5  # so many characters in a row show that text came from the conf
_MOST_COMPARISONS = 2_000_000_000  # the conf's words times the length of the result
_WORD_PAIR = re.compile(r"(?<!\S)(\S*+)(?<!,)\s+(?=(\S*))")
_SPACE = re.compile(r"(?<!,)\s")  # after a comma, it only makes a list
_SAFE_WAYS = {
    "shell": """Pass it as a variable, with env={"NAME": "{{ params.name }}"} and "$NAME" in the command, """
    "or quote it, with {{ params.name | shell_quote }} in a template or shlex.quote() in Python",
    "sql": """Pass it apart from the statement, with parameters={"name": "{{ params.name }}"}, """
    "or quote it, with {{ params.name | sql_quote }}",
}


class TriggerTextError(AirflowFailException):
    pass


def texts_in(value: object) -> Iterator[str]:
    """At any depth, and keys too."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from texts_in([*value, *value.values()])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from texts_in(item)


def from_conf(text: str, sources: list[str]) -> set[int]:
    """The positions in the text that lie in a fragment of one of the sources, in any case."""
    found: set[int] = set()
    for size in {min(len(source), FRAGMENT) for source in sources}:
        pieces = {
            source[at : at + size].lower()
            for source in sources
            if min(len(source), FRAGMENT) == size
            for at in range(len(source) - size + 1)
        }
        for at in range(len(text) - size + 1):
            if text[at : at + size].lower() in pieces:
                found.update(range(at, at + size))
    return found


class Guard:
    def __init__(self, field: str, language: str, context: Mapping[str, Any]) -> None:
        self._field, self._language, self._context = field, language, context
        self._read, self._special = LANGUAGES[language]
        self._conf: dict[str, Any] = context["dag_run"].conf
        self._pulled: list[Any] = list(getattr(context.get("ti"), "pulled", None) or ())
        self._foreign = {
            name: set(texts_in({name: value})) - self._own_texts(name) for name, value in self._conf.items()
        }

    def check(self, result: Any, again: Callable[[], Any] | None, *, from_python: bool = False) -> None:
        """`again` renders the template that gave the result, if one did.

        What Python code has done cannot be repeated, so there the conf is recognised by its fragments. The
        same goes for whatever came from another task.
        """
        from_python = from_python or bool(self._pulled)
        texts = list(texts_in(result))
        twins: dict[str, str] = {}
        try:
            twins = self._twins(texts)
            if not twins:
                return
            with self._conf_replaced(twins):
                others = list(texts_in(again())) if again else texts
            copies = twins | self._short_pieces(twins)
            others = [self._without_copies(text, copies, from_python) for text in others]
            if [self._read(text).shape for text in texts] == [self._read(text).shape for text in others]:
                return
        except TriggerTextError:
            raise
        except Exception as error:  # the template depends on those very characters
            raise self._refusal("cannot be shown to stay text", twins) from error
        raise self._refusal("would become code", twins)

    def _own_texts(self, name: str) -> set[str]:
        """A param's name, default and choices are the DAG's own words, whoever sends them."""
        own: set[str] = set()
        for holder in (self._context.get("dag"), self._context.get("task")):
            if param := getattr(getattr(holder, "params", None), "declared", {}).get(name):
                schemas = [
                    schema for schema in (param.schema, param.schema.get("items")) if isinstance(schema, dict)
                ]
                choices = [schema.get(keyword) for schema in schemas for keyword in ("enum", "const")]
                own.update(texts_in([name, param.value, choices]))
        return own

    def _twins(self, results: list[str]) -> dict[str, str]:
        """For each text of the conf that could be code. Spaces count only if they seem to be in code."""
        foreign = set[str]().union(*self._foreign.values())
        twins = {text: self._special.sub("x", text) for text in foreign}
        pairs = {
            text: {" ".join(pair).lower() for pair in _WORD_PAIR.findall(text)} - {" "} for text in foreign
        }
        work = sum(len(pairs[text]) + (twins[text] != text) for text in foreign)
        if work * sum(map(len, results)) > _MOST_COMPARISONS:
            raise self._refusal("is too much to be checked", twins)
        if any(pairs.values()):
            code = "\n".join(
                " ".join(part.lower().split()) for text in results for part in self._read(text).code
            )
            for text in foreign:
                if any(pair in code for pair in pairs[text]):
                    twins[text] = _SPACE.sub("x", twins[text])
        return {text: twin for text, twin in twins.items() if twin != text}

    def _short_pieces(self, twins: dict[str, str]) -> dict[str, str]:
        """The twins of what other tasks have cut from the conf, where it is too short for a fragment."""
        short = {
            text for text in texts_in(self._pulled) if len(text) < FRAGMENT and self._special.search(text)
        }
        return {text: self._special.sub("x", text) for text in short if any(text in sent for sent in twins)}

    @contextmanager
    def _conf_replaced(self, twins: dict[str, str]) -> Iterator[None]:
        """In place, so that it holds by whatever way a template or a macro gets at the conf."""
        holders = [(holder, dict(holder)) for holder in (self._conf, self._context["params"])]
        try:
            for holder, real in holders:
                holder.clear()
                for name, value in real.items():
                    changes = {text: twins[text] for text in self._foreign.get(name, ()) if text in twins}
                    holder.update(_replaced({name: value}, changes) if changes else {name: value})
            yield
        finally:
            for holder, real in holders:
                holder.clear()
                holder.update(real)

    def _without_copies(self, text: str, twins: dict[str, str], from_python: bool) -> str:
        """Deals with the conf's text that came by another way than the template, such as an XCom."""
        if text in twins:
            return twins[text]
        for original in sorted(twins, key=len, reverse=True):
            if from_python or len(original) >= FRAGMENT:
                text = text.replace(shlex.quote(original), shlex.quote(twins[original]))
                text = text.replace(original.replace("'", "''"), twins[original])
                text = text.replace(original, twins[original])
        if not from_python:
            return text
        copied = from_conf(text, list(twins))
        return self._special.sub(lambda found: "x" if found.start() in copied else found[0], text)

    def _refusal(self, verdict: str, twins: dict[str, str]) -> TriggerTextError:
        names = [name for name, texts in self._foreign.items() if not texts.isdisjoint(twins)] or self._conf
        return TriggerTextError(
            f"text from the run's conf (see {', '.join(map(repr, names)):.200}) {verdict} in {self._field}, "
            f"so the task was not started. {_SAFE_WAYS[self._language]}. If whoever may trigger this DAG "
            "may also run code, give it DAG(trusts_trigger_text=True)"
        )


def _replaced(value: Any, changes: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {_replaced(key, changes): _replaced(item, changes) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, changes) for item in value]
    return changes.get(value, value) if isinstance(value, str) else value
