"""Parses JSON, YAML and .env files into a common tree structure.

A tree is made of dicts, lists, text and `UnquotedScalar` values. The files hold passwords, so no error
quotes a value.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

Format = Literal["json", "yaml", "env"]
LARGEST_FILE = 64 << 20

_FORMATS: dict[str, Format] = {"json": "json", "yaml": "yaml", "yml": "yaml", "env": "env"}

# What Airflow prints around an export that goes to its standard output.
_LOG_LINES = re.compile(
    r"""(?:(?:\x1b\[[\d;]*m|\[)*\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*\n
    | \S+\.py:\d+:?\ \w*Warning:.*\n(?:\ \ \S.*\n)?
    | [ \t]*\n)*+""",
    re.VERBOSE,
)
_SUMMARY = re.compile(r"^\d+ \w+ successfully exported.*\s*\Z", re.MULTILINE)
_JSON_START = re.compile(r'^[ \t]*(?:\{\s*["}]|\{[ \t]*$|\[\s*[{\]])', re.MULTILINE)
_JSON_LINE = re.compile(r"""^[ \t]*["'{},]""", re.MULTILINE)
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?")

_COMMENTS = re.compile(r"(?:\s*\#.*)*+\s*")
_ASSIGNMENT = re.compile(r"(?:export[ \t]+)?([^\s=:'\"]+)[ \t]*=([ \t]*)")
_QUOTED = re.compile(r"""(?:'((?:[^']|'\\'')*)'|"((?:[^"\\]|\\[\s\S])*+)")[ \t]*(?:\#.*)?$""", re.MULTILINE)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", '"': '"', "$": "$"}

_YAML_WORDS = {
    spelling: value
    for words, value in (("true yes on", True), ("false no off", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}


@dataclass(frozen=True)
class UnquotedScalar:
    """An unquoted number, boolean or null, with its original text.

    The text matters in a password, where 1.10 is not 1.1 and `no` is not false.
    """

    text: str
    value: float | bool | None = field(compare=False)


class Document(NamedTuple):
    format: Format
    tree: Any


def format_named(name: str) -> Format | None:
    """The format that a file name implies, including names like .env.local and variables.json.txt."""
    endings = PurePath(name).name.lower().split(".")[1:]
    return next((_FORMATS[ending] for ending in reversed(endings) if ending in _FORMATS), None)


def read(name: str, data: bytes) -> Document:
    """Parse a file, or raise ValueError. If its name does not tell the format, its content does."""
    if len(data) > LARGEST_FILE:
        raise ValueError(f"it is over the limit of {LARGEST_FILE >> 20} MiB")
    text = _without_logs(_decoded(data))
    if not text.strip():
        raise ValueError("it is empty")
    kind = format_named(name) or _format_of(text)
    try:
        return Document(kind, {"json": _json_file, "yaml": _yaml, "env": _env}[kind](text))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def read_json(text: str) -> Any:
    try:
        return _JSON.decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"its JSON is malformed at character {error.pos + 1}: {_cause(error)}") from None


def plain(tree: Any) -> Any:
    """The tree with ordinary Python values in place of `UnquotedScalar`, as `json.dumps` needs it."""
    if isinstance(tree, dict):
        return {key: plain(item) for key, item in tree.items()}
    if isinstance(tree, list):
        return [plain(item) for item in tree]
    return tree.value if isinstance(tree, UnquotedScalar) else tree


def unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"{key!r} is there twice, with different values; remove one")
        found[key] = value
    return found


def _decoded(data: bytes) -> str:
    try:
        text = data.decode(json.detect_encoding(data))  # by the BOM: PowerShell's `>` writes UTF-16
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    return re.sub(r"\r{1,2}\n|\r", "\n", text)  # `docker exec -t` on Windows doubles the CR


def _without_logs(text: str) -> str:
    """Remove Airflow's log lines from around an export. The other lines keep their numbers."""
    start = _end_of(_LOG_LINES, text, 0)
    return "\n" * text.count("\n", 0, start) + _SUMMARY.sub("", text[start:])


def _end_of(optional: re.Pattern[str], text: str, start: int) -> int:
    found = optional.match(text, start)
    return found.end() if found else start


def _format_of(text: str) -> Format:
    start = _end_of(_COMMENTS, text, 0)
    if text.startswith(("{", "["), start):
        return "json"
    return "env" if _ASSIGNMENT.match(text, start) else "yaml"


def _number(text: str) -> UnquotedScalar | str:
    """Parse a number. One that could not be converted without loss stays a string."""
    return UnquotedScalar(text, json.loads(text)) if _JSON_NUMBER.fullmatch(text) else text


_JSON = json.JSONDecoder(
    object_pairs_hook=unique, parse_int=_number, parse_float=lambda text: UnquotedScalar(text, float(text))
)


def _json_file(text: str) -> Any:
    """Parse JSON, and ignore the lines around it as a program's output unless they look like JSON too."""
    found = _JSON_START.search(text)
    start = found.start() if found and not _JSON_LINE.search(text, 0, found.start()) else 0
    try:
        tree, end = _JSON.raw_decode(text, len(text) - len(text[start:].lstrip()))
        if more := _JSON_LINE.search(text[end:]):
            raise json.JSONDecodeError("More follows the end", text, end + more.end() - 1)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"{place} is not valid JSON: {_cause(error)}") from None
    return tree


def _cause(error: json.JSONDecodeError) -> str:
    rest = error.doc[error.pos :]
    if not rest.strip():
        return "it ends too soon"
    if rest.startswith(("}", "]")) and error.doc[: error.pos].rstrip().endswith(","):
        return "the comma before it must go"
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if rest.startswith(("'", "\u2018", "\u201c")):
        return 'JSON takes only straight double quotes (")'
    return error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")


def _env(text: str) -> dict[str, Any]:
    return unique(_assignments(text))


def _assignments(text: str) -> Iterator[tuple[str, str]]:
    """As in Airflow, a value without quotes is the rest of its line, and `$` means nothing."""

    def refusal(problem: str) -> ValueError:
        line = text.count("\n", 0, start) + 1
        return ValueError(f"line {line} {problem}")

    end = 0
    text += "\n"
    while (start := _end_of(_COMMENTS, text, end)) < len(text):
        if not (assignment := _ASSIGNMENT.match(text, start)):
            raise refusal("is not NAME=value; a value of several lines needs quotes around it")
        if quoted := _QUOTED.match(text, assignment.end()):
            end, value = quoted.end(), _unquoted(*quoted.groups())
        else:
            end = text.index("\n", assignment.end())
            value = text[assignment.end() : end].rstrip(" \t")
            if value.startswith(("'", '"')):
                raise refusal("opens a quote that does not close at the end of the value")
            if re.search(r"[ \t]#", assignment[2] + value) and not value.endswith(("}", "]")):
                raise refusal("has a # that may begin a comment or be part of the value; quote the value")
        yield assignment[1], value


def _unquoted(single: str | None, double: str) -> str:
    if single is not None:
        return single.replace("'\\''", "'")
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), double)


def _yaml(text: str) -> Any:
    """Parse YAML from the parser's events, since PyYAML's loader turns 007 into 7 and 12:30 into 750."""
    import yaml  # slow to import, and most files are JSON

    events = yaml.parse(text, yaml.CSafeLoader)
    anchored: dict[str | None, tuple[Any, int]] = {}
    size = 0  # the size with all aliases expanded

    def until_end() -> Iterator[Any]:
        while not isinstance(event := next(events), yaml.CollectionEndEvent):
            yield node(event)

    def node(event: Any) -> Any:
        nonlocal size
        before, line = size, event.start_mark.line + 1
        is_alias = isinstance(event, yaml.AliasEvent)
        if is_alias and event.anchor in anchored:
            tree, weight = anchored[event.anchor]
            if (size := size + weight) > LARGEST_FILE:
                raise ValueError(f"its aliases make it larger than the limit of {LARGEST_FILE >> 20} MiB")
            return tree
        is_unquoted = isinstance(event, yaml.ScalarEvent) and not event.style and not event.tag
        if (
            is_alias
            or event.tag not in (None, "tag:yaml.org,2002:str")
            or (is_unquoted and event.anchor and not event.value)
        ):
            raise ValueError(f"line {line} has a value that begins with *, & or !; put it in quotes")
        size += 8 + len(getattr(event, "value", ""))
        if isinstance(event, yaml.ScalarEvent):
            tree = _yaml_scalar(event.value) if is_unquoted else event.value
        else:
            tree = list(until_end())
            if isinstance(event, yaml.MappingStartEvent):
                tree = _yaml_mapping(tree, line)
        anchored[event.anchor] = tree, size - before
        return tree

    try:
        trees = [node(next(events)) for event in events if isinstance(event, yaml.DocumentStartEvent)]
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"line {mark.line + 1}, column {mark.column + 1}" if mark else "a control character in it"
        raise ValueError(
            f"{place} is not valid YAML; indent with spaces, and quote values that have special characters"
        ) from None
    trees = [tree for tree in trees if plain(tree) is not None]
    if len(trees) > 1:
        raise ValueError("it holds several YAML documents; remove the --- between them")
    return trees[0] if trees else {}


def _yaml_scalar(text: str) -> UnquotedScalar | str:
    return UnquotedScalar(text, _YAML_WORDS[text]) if text in _YAML_WORDS else _number(text)


def _yaml_mapping(items: list[Any], line: int) -> dict[str, Any]:
    keys = [key.text if isinstance(key, UnquotedScalar) else key for key in items[::2]]
    if not all(isinstance(key, str) for key in keys):
        raise ValueError(f"line {line} has a value that begins with {{ or [ and is no data; put it in quotes")
    own = unique(zip(keys, items[1::2], strict=True))
    merged = own.pop("<<") if isinstance(own.get("<<"), dict | list) else []
    bases = merged if isinstance(merged, list) else [merged]
    if not all(isinstance(base, dict) for base in bases):
        raise ValueError(f"the << in the mapping at line {line} must name a mapping")
    return {key: value for base in reversed(bases) for key, value in base.items()} | own
