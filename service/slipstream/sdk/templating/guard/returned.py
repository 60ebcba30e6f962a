"""Rendering the text that a task's function has returned. The conf's part in it is no template."""

import re
from collections.abc import Callable, Iterator, Mapping
from inspect import unwrap
from types import CodeType
from typing import Any

from slipstream.sdk.templating.guard.check import TriggerTextError, from_conf, texts_in

_TAG_START = re.compile(r"\{(?=([{%#][^{}]*+\}?))")
_BRACE = "\U0010fffe"  # not a character, so it can stand in for one while Jinja reads the text


def renderer(
    source: str, function: Any, conf: Mapping[str, Any], render: Callable[[str], Any]
) -> Callable[[], Any]:
    """What renders `source`, which the function returned. The guard calls it a second time."""
    template = _shielded(source, function, conf)

    def rendered() -> Any:
        result = render(template)
        return result.replace(_BRACE, "{") if isinstance(result, str) else result

    return rendered


def own_text(function: Any) -> str:
    """The texts that are written in a function, with a NUL between them."""
    return "\0".join(_literals(getattr(unwrap(function), "__code__", None)))


def _shielded(source: str, function: Any, conf: Mapping[str, Any]) -> str:
    braced = [text for text in texts_in(conf) if "{" in text]
    if not braced:
        return source
    copied = from_conf(source, braced)
    own = own_text(function)
    sent = "\n".join(braced).lower()

    def shield(start: re.Match[str]) -> str:
        tag = "{" + start[1]
        if start.start() not in copied or (tag in own and tag.lower() not in sent):
            return "{"
        if tag in own:
            raise TriggerTextError(
                f"both the function and the run's conf hold {tag!r:.100}, and only the function's is a "
                "template; pass the conf's text apart from it, with env= or parameters="
            )
        return _BRACE

    return _TAG_START.sub(shield, source)


def _literals(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, CodeType | tuple):
        for constant in value.co_consts if isinstance(value, CodeType) else value:
            yield from _literals(constant)
