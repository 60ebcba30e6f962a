"""Detects whether a run's conf has changed the structure of a command or a statement, or added an option.

For the structure, the field is rendered a second time, from a sanitized copy of the conf in which each
special character is replaced by a letter. If the two results differ in structure, some of those characters
have become code. This holds whatever the template did with the text in between, and so it also recognises any
quoting that works.
"""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from copy import copy
from itertools import chain
from typing import Any

from slipstream.common.copying import ById
from slipstream.sdk.exceptions import AirflowFailException
from slipstream.sdk.templating.guard.added_options import Options, Texts
from slipstream.sdk.templating.guard.options import option_names
from slipstream.sdk.templating.guard.schemas import matched_parts, texts_with_schemas
from slipstream.sdk.templating.guard.syntax import LANGUAGES, Word, commands_and_echoes

FRAGMENT = 5  # this many matching characters in a row show that text came from the conf
_MOST_COMPARISONS = 2_000_000_000  # the conf's words times the length of the result
_MOST_PROBES = 200  # each renders the field again
_WORD_PAIR = re.compile(r"(?<!\S)(\S*+)(?<!,)\s+(?=(\S*))")
_SPACE = re.compile(r"(?<!,)\s")  # after a comma, it only makes a list
_SAFE_WAYS = {
    "shell": """Pass it as a variable, with env={"NAME": "{{ params.name }}"} and "$NAME" in the command, """
    "or quote it, with {{ params.name | shell_quote }} in a template or shlex.quote() in Python",
    "sql": """Pass it apart from the statement, with parameters={"name": "{{ params.name }}"}, """
    "or quote it, with {{ params.name | sql_quote }}",
}
_SAFE_OPTIONS = (
    "Quotes do not keep a value from being an option. Put -- before it in the command, join it to its "
    "option, as in --name={{ params.name | shell_quote }}, or allow it with the Param's enum or pattern"
)


class TriggerTextError(AirflowFailException):
    pass


def texts_in(value: object) -> Iterator[str]:
    """All the strings in a value, at any depth and including keys."""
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
    def __init__(self, field: str, language: str, context: Mapping[str, Any], template: str) -> None:
        """`template` is the DAG's own text, from which the field is made."""
        self._field, self._language, self._context, self._template = field, language, context, template
        self._read, self._special = LANGUAGES["shell" if language == "arguments" else language]
        self._conf: dict[str, Any] = context["dag_run"].conf
        self._pulled: list[Any] = list(getattr(context.get("ti"), "pulled", None) or ())
        self._untrusted = {name: self._untrusted_texts(name, value) for name, value in self._conf.items()}

    def check(
        self, result: Any, render_again: Callable[[], Any] | None, *, from_python: bool = False
    ) -> None:
        """`again` renders the template that gave the result, if one did.

        What Python code has done cannot be repeated, so there the conf is recognised by its fragments. The
        same goes for whatever came from another task.
        """
        if self._language != "arguments":
            self._check_structure(result, render_again, from_python or bool(self._pulled))
        if self._language != "sql":
            self._check_options(result, render_again, from_python)

    def _check_structure(
        self, result: Any, render_again: Callable[[], Any] | None, from_python: bool
    ) -> None:
        texts = list(texts_in(result))
        sanitized: dict[str, str] = {}
        try:
            sanitized = self._sanitize(texts)
            if not sanitized:
                return
            with self._conf_replaced(sanitized, sanitized, self._conf.keys()):
                others = list(texts_in(render_again())) if render_again else texts
            copies = sanitized | self._short_pieces(sanitized)
            others = [self._without_copies(text, copies, from_python) for text in others]
            if [self._read(text).shape for text in texts] == [self._read(text).shape for text in others]:
                return
        except TriggerTextError:
            raise
        except Exception as error:  # the template depends on those very characters
            raise self._refusal("cannot be shown to stay text", sanitized) from error
        raise self._refusal("would become code", sanitized)

    def _check_options(self, result: Any, render_again: Callable[[], Any] | None, from_python: bool) -> None:
        if not (names := self._options_in(result)):
            return
        echoes = commands_and_echoes(result)[1] if isinstance(result, str) else []
        options = Options(names, option_names(echoes, self._template), self._template)
        carriers = list(texts_in(result if from_python or not render_again else self._pulled))
        for name, texts in self._untrusted.items() if carriers else ():
            self._refuse_option(options.copied_from(texts, carriers), name)
        if not render_again:
            return
        probes = (options.probes(name, self._conf[name], texts) for name, texts in self._untrusted.items())
        for number, (name, values, keys) in enumerate(chain.from_iterable(probes)):
            if number == _MOST_PROBES:
                raise self._error("is too much to be checked", self._conf, _SAFE_OPTIONS)
            try:
                with self._conf_replaced(values, keys, [name]):
                    added = options.exposed_by(self._options_in(render_again()), self._untrusted[name])
            except Exception:  # the template depends on the very text, as it does on a key that it names
                added = options.copied_from(self._untrusted[name], list(texts_in(result)))
            self._refuse_option(added, name)

    def _options_in(self, result: Any) -> list[str]:
        """A list is a program's arguments. If a shell is started, any of them may be its script."""
        texts = list(texts_in(result))
        if isinstance(result, str):
            return option_names(commands_and_echoes(result)[0], self._template)
        scripts = [text for text in texts if self._language == "shell" and len(text.split()) > 1]
        commands = [command for script in scripts for command in self._read(script).commands]
        return option_names([list(map(Word, texts)), *commands], self._template)

    def _refuse_option(self, option: str | None, name: str) -> None:
        if option is not None:
            raise self._error("would add an option", [name], _SAFE_OPTIONS)

    def _untrusted_texts(self, name: str, value: Any) -> Texts:
        """The strings in one entry of the conf that the DAG did not write.

        A param's name, default and choices count as the DAG's own text, whoever sends them.
        """
        of_dag = getattr(self._context.get("dag"), "params", None)
        of_task = getattr(self._context.get("task"), "_sdk_declared_params", None)
        declared = (getattr(each, "declared", {}) for each in (of_dag, of_task))
        params = [each[name] for each in declared if name in each]
        own = set(texts_in([[name, param.value] for param in params]))
        untrusted: dict[str, list[range]] = {}
        for text, schemas in [(name, []), *texts_with_schemas(value, [param.schema for param in params])]:
            if text not in own:
                allowed = matched_parts(text, schemas)
                # It occurs twice, under different patterns.
                untrusted[text] = allowed if untrusted.get(text, allowed) == allowed else []
        return untrusted

    def _sanitize(self, results: list[str]) -> dict[str, str]:
        """A sanitized form of each string in the conf that could be code.

        Spaces are replaced only if they seem to have ended up in code.
        """
        untrusted = set[str]().union(*self._untrusted.values())
        sanitized = {text: self._special.sub("x", text) for text in untrusted}
        pairs = {
            text: {" ".join(pair).lower() for pair in _WORD_PAIR.findall(text)} - {" "} for text in untrusted
        }
        work = sum(len(pairs[text]) + (sanitized[text] != text) for text in untrusted)
        if work * sum(map(len, results)) > _MOST_COMPARISONS:
            raise self._refusal("is too much to be checked", sanitized)
        if any(pairs.values()):
            code = "\n".join(
                " ".join(part.lower().split()) for text in results for part in self._read(text).code
            )
            for text in untrusted:
                if any(pair in code for pair in pairs[text]):
                    sanitized[text] = _SPACE.sub("x", sanitized[text])
        return {text: replacement for text, replacement in sanitized.items() if replacement != text}

    def _short_pieces(self, sanitized: dict[str, str]) -> dict[str, str]:
        """The sanitized forms of pieces that other tasks cut from the conf, if shorter than `FRAGMENT`."""
        short = {
            text for text in texts_in(self._pulled) if len(text) < FRAGMENT and self._special.search(text)
        }
        return {
            text: self._special.sub("x", text) for text in short if any(text in sent for sent in sanitized)
        }

    @contextmanager
    def _conf_replaced(
        self, values: dict[str, str], keys: dict[str, str], names: Iterable[str]
    ) -> Iterator[None]:
        """Replace strings of the conf in place, so that a template or macro sees that however it gets the
        conf.
        """
        untrusted = {name: self._untrusted[name] for name in names}
        task: Any = self._context.get("task")
        # They are a copy in the airflow3 dialect, and where they are a template field.
        of_task = task.params if getattr(task, "_sdk_replaced_params", None) is not None else None
        dicts = ById(
            [self._conf, self._context["params"], *([of_task] if isinstance(of_task, MutableMapping) else [])]
        )
        holders: list[tuple[Any, Any]] = [(holder, copy(holder)) for holder in dicts.values()]
        try:
            for holder, real in holders:
                holder.clear()
                for name, value in real.items():
                    changes = [
                        {text: new[text] for text in untrusted.get(name, ()) if text in new}
                        for new in (values, keys)
                    ]
                    holder.update(_replaced({name: value}, *changes) if any(changes) else {name: value})
            yield
        finally:
            for holder, real in holders:
                holder.clear()
                holder.update(getattr(real, "declared", real))  # a ParamsDict gets its schemas back

    def _without_copies(self, text: str, sanitized: dict[str, str], from_python: bool) -> str:
        """Sanitize the conf's text where it arrived by another way than the template, such as an XCom."""
        if text in sanitized:
            return sanitized[text]
        for original in sorted(sanitized, key=len, reverse=True):
            if from_python or len(original) >= FRAGMENT:
                text = text.replace(shlex.quote(original), shlex.quote(sanitized[original]))
                text = text.replace(original.replace("'", "''"), sanitized[original])
                text = text.replace(original, sanitized[original])
        if not from_python:
            return text
        copied = from_conf(text, list(sanitized))
        return self._special.sub(lambda found: "x" if found.start() in copied else found[0], text)

    def _refusal(self, verdict: str, sanitized: dict[str, str]) -> TriggerTextError:
        names = [name for name, texts in self._untrusted.items() if not sanitized.keys().isdisjoint(texts)]
        return self._error(verdict, names or self._conf, _SAFE_WAYS[self._language])

    def _error(self, verdict: str, names: Iterable[str], advice: str) -> TriggerTextError:
        return TriggerTextError(
            f"text from the run's conf (see {', '.join(map(repr, names)):.200}) {verdict} in {self._field}, "
            f"so the task was not started. {advice}. If whoever may trigger this DAG "
            "may also run code, give it DAG(trusts_trigger_text=True), or the server --trust-trigger-text"
        )


def _replaced(value: Any, values: dict[str, str], keys: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {keys.get(key, key): _replaced(item, values, keys) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, values, keys) for item in value]
    return values.get(value, value) if isinstance(value, str) else value
