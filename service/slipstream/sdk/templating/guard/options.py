"""Finds the words of a shell command that its programs would treat as options."""

import re
from collections.abc import Iterable, Iterator

from slipstream.sdk.templating.guard.syntax import Word

# A number may be part of a list, a range or a time offset, and may have a unit of time, as -7d has.
NEGATIVE_NUMBER = re.compile(
    r"-\.?\d[\d.,:/%+-]*+(?:[eE][+-]?\d+|[smhdwMy]|ms|(?:sec|second|min|minute|hour|day|week|month|year)s?)?"
    r"(?:\s.*)?",
    re.DOTALL,
)
_OPTION = re.compile(r"--\Z|-++\S")
_NAME = re.compile(r"[\w-]+")
_ASSIGNMENT = re.compile(r"(\w+)\+?=(.*)", re.DOTALL)
_VARIABLE = re.compile(r'("?)\$\{?(\w+)')
# After these, `--` begins another program's arguments. `find` and `set` give it no such meaning either.
_PASSES_ARGUMENTS_ON = re.compile(
    "sudo|doas|su|runuser|env|nohup|nice|ionice|time|timeout|flock|xargs|parallel|watch|ssh|exec|run|find|set"
    "|npm|npx|pnpm|yarn|cargo|tox|nox|uvx|kubectl|oc|gcloud|(?:ba|da|k|z)?sh"
)
# These take all that follows `--` for operands, whichever program has started them.
_ENDS_OPTIONS = re.compile(
    r"cat|ch(?:grp|mod|own)|cp|curl|du|[ef]?grep|git|g(?:un)?zip|head|ln|ls|mkdir|mv|printf|python[\d.]*|rm|rmdir"
    "|rsync|scp|sed|sort|stat|tail|tar|touch|wc|wget|zip"
)


def option_names(commands: Iterable[list[Word]], template: str) -> list[str]:
    """The name of each option, in lower case. `template` is the text that the commands were made from."""
    variables: dict[str, str] = {}
    options = (
        option for command in commands for option in _options(_arguments(command, variables), template)
    )
    return [found[0].lower() for option in options if (found := _NAME.match(option))]


def _arguments(command: list[Word], variables: dict[str, str]) -> Iterator[str]:
    """A command's arguments. A word that begins with one of the script's own variables gives its value."""
    for word in command:
        text = word.text.replace("\\\n", "").replace("\\", "")
        if assigned := _ASSIGNMENT.fullmatch(word.written):
            copied = _VARIABLE.match(assigned[2])
            variables[assigned[1]] = variables.get(copied[2], "") if copied else text.partition("=")[2]
        if (used := _VARIABLE.match(word.written)) and used[2] in variables:
            yield from [variables[used[2]]] if used[1] else variables[used[2]].split()
        else:
            yield text


def _options(arguments: Iterable[str], template: str) -> Iterator[str]:
    has_ended, can_end, previous = False, True, ""
    for argument in arguments:
        program = argument.rpartition("/")[2]
        if previous == "--" and (_ENDS_OPTIONS.fullmatch(program) or _PASSES_ARGUMENTS_ON.fullmatch(program)):
            has_ended = False  # as in `some-wrapper -- tar ...`
        if not has_ended:
            if _OPTION.match(argument) and not NEGATIVE_NUMBER.fullmatch(argument):
                yield argument
            if argument == "--":
                has_ended = can_end and not _has_lost_its_value(previous, template)
            elif _PASSES_ARGUMENTS_ON.fullmatch(program):
                can_end = False
            elif _ENDS_OPTIONS.fullmatch(program):
                can_end = True
        previous = argument


def _has_lost_its_value(option: str, template: str) -> bool:
    """With an empty `a`, the `--` of `tar -f {{ a }} -- {{ b }}` is the value of `-f`, and ends nothing."""
    if not option.startswith("-") or "=" in option:
        return False
    return bool(re.search(rf"{re.escape(option)}\s*(?:\{{(?!%-?\s*end)|%s|\Z|\0)", template))
