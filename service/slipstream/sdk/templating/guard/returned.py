"""Renders text that Python code made during a try, without treating the conf's part in it as a template."""

import re
from collections.abc import Callable, Iterator, Mapping
from inspect import unwrap
from types import CodeType
from typing import Any

from slipstream.sdk.templating.guard.check import TriggerTextError, from_conf, texts_in

_TAG_START = re.compile(r"\{(?=([{%#][^{}]*+\}?))")
_BRACE = "\U0010fffe"  # a Unicode noncharacter, which replaces "{" while Jinja reads the text


def renderer(
    source: str, own: str, conf: Mapping[str, Any], render: Callable[[str], Any]
) -> Callable[[], Any]:
    """A callable that renders `source`, given the code's `own` text. The guard calls it a second time."""
    template = escape_conf_tags(source, own, [text for text in texts_in(conf) if "{" in text])
    return lambda: unescaped(render(template))


def unescaped(result: Any) -> Any:
    return result.replace(_BRACE, "{") if isinstance(result, str) else result


def own_text(function: Any) -> str:
    """The string literals of a function, joined by NUL characters."""
    return "\0".join(_literals(getattr(unwrap(function), "__code__", None)))


def escape_conf_tags(source: str, own: str, braced: list[str]) -> str:
    """Keep Jinja from reading the tags that came from `braced`, the conf's texts with a brace in them."""
    if not braced:
        return source
    copied = from_conf(source, braced)
    sent = "\n".join(braced).lower()

    def escape(start: re.Match[str]) -> str:
        tag = "{" + start[1]
        if start.start() not in copied or (tag in own and tag.lower() not in sent):
            return "{"
        if tag in own:
            raise TriggerTextError(
                f"both the function and the run's conf hold {tag!r:.100}, and only the function's is a "
                "template; pass the conf's text apart from it, with env= or parameters="
            )
        return _BRACE

    return _TAG_START.sub(escape, source)


def _literals(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, CodeType | tuple):
        for constant in value.co_consts if isinstance(value, CodeType) else value:
            yield from _literals(constant)
