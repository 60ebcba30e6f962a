"""What commands print and ask. All text passes through `inert`, since much of it is untrusted."""

import json
import re
import sys
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from slipstream.common.errors import SlipstreamError, did_you_mean

Json = dict[str, Any]

# Control characters but the tab, line separators, and the marks that reorder text.
_ACTIVE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """Escapes control characters, so that the text is one line and cannot control a terminal."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def wants_json() -> bool:
    return bool(click.get_current_context().params.get("as_json"))


def is_for_people() -> bool:
    return not wants_json() and _airflow_format() == "table"


def _airflow_format() -> str:
    return str(click.get_current_context().params.get("airflow_format", "table"))


def result(data: object) -> None:
    """Prints the result as JSON, if --json was given."""
    if wants_json():
        click.echo(json.dumps(data, indent=2))


def records(rows: Iterable[Mapping[str, object]]) -> None:
    """Prints rows in the format that Airflow's --output flag chose.

    As in Airflow, every value is a string.
    """
    if (form := _airflow_format()) == "table":
        return
    texts = [{name: _as_text(value) for name, value in row.items()} for row in rows]
    if form == "json":
        click.echo(json.dumps(texts))
    elif form == "yaml":
        import yaml

        click.echo(yaml.dump(texts, Dumper=yaml.CSafeDumper), nl=False)
    elif texts:
        cells = [[_cell(value) for value in row.values()] for row in texts]
        click.echo("\n".join(_aligned(zip(texts[0], *cells, strict=True))))


def chosen_columns(rows: Sequence[Mapping[str, object]], listed: str) -> None:
    """Just these fields of the API's objects, in a table or as records."""
    columns = [name.strip() for name in listed.split(",")]
    for name in columns:
        if rows and name not in rows[0]:
            advice = did_you_mean(name, rows[0]) or f"; there are {', '.join(rows[0])}"
            raise click.UsageError(f"--columns: there is no column {name!r}{advice}")
    records({name: row[name] for name in columns} for row in rows)
    table(columns, ([row[name] for name in columns] for row in rows))


def _as_text(value: object) -> object:
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return None if value is None else str(value)


def exactly(text: str) -> None:
    """Prints a stored value or a file: unchanged to a pipe, and with control characters escaped on a
    terminal.
    """
    if sys.stdout.isatty():
        click.echo("\n".join(map(inert, text.split("\n"))), nl=False)
    else:
        click.echo(text.encode(), nl=False)


def say(*lines: str) -> None:
    """Prints lines for people, unless a machine-readable format was chosen."""
    if is_for_people():
        click.echo("\n".join(map(inert, lines)))


def note(*lines: str) -> None:
    """Prints to standard error what is not part of the result, and must be seen even when that is piped."""
    click.echo("\n".join(map(inert, lines)), err=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column that is empty in every row is left out."""
    cells = [[_cell(value) for value in row] for row in rows]
    if columns := [column for column in zip(headings, *cells, strict=True) if any(column[1:])]:
        say(*_aligned(columns))


def facts(pairs: Iterable[tuple[str, object]]) -> None:
    """A label and its value on each line. Those without a value are left out."""
    if rows := [(label, cell) for label, value in pairs if (cell := _cell(value))]:
        say(*_aligned(zip(*rows, strict=True)))


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(_cell, value))
    return "" if value is None else inert(str(value)).expandtabs(1)


def _aligned(columns: Iterable[Sequence[str]]) -> list[str]:
    return ["  ".join(line).rstrip() for line in zip(*map(_padded, columns), strict=True)]


def _padded(column: Sequence[str]) -> list[str]:
    widths = [_width(cell) for cell in column]
    widest = max(widths)
    return [cell + " " * (widest - width) for cell, width in zip(column, widths, strict=True)]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = (letter for letter in text if not unicodedata.combining(letter))
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in spacing)


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty() and is_for_people()


def confirm(question: str) -> None:
    """Returns only if a person agrees."""
    if not can_ask():
        raise SlipstreamError("nothing was changed, as there is no terminal to ask on; add --yes to go ahead")
    if not click.confirm(inert(question)):
        raise SlipstreamError("nothing was changed")
