"""What commands print and ask. All text passes through `inert`, since much of it is other people's."""

import json
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence

import click

from slipstream.core.errors import SlipstreamError

# Control characters but the tab, line separators, and the marks that reorder text.
_ACTIVE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """One line that a terminal can only show."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def wants_json() -> bool:
    return bool(click.get_current_context().params["as_json"])


def result(data: object) -> None:
    """The answer for scripts."""
    if wants_json():
        click.echo(json.dumps(data, indent=2))


def say(*lines: str) -> None:
    """The answer for people."""
    if not wants_json():
        click.echo("\n".join(map(inert, lines)))


def note(*lines: str) -> None:
    """What is not part of the answer, and must be seen even when that goes to a pipe."""
    click.echo("\n".join(map(inert, lines)), err=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column that is empty in every row is left out."""
    cells = [["" if cell is None else inert(str(cell)).expandtabs(1) for cell in row] for row in rows]
    columns = [column for column in zip(headings, *cells, strict=True) if any(column[1:])]
    if columns:
        say(*("  ".join(line).rstrip() for line in zip(*map(_padded, columns), strict=True)))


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
    return sys.stdin.isatty() and sys.stdout.isatty() and not wants_json()


def confirm(question: str) -> None:
    """Returns only if a person agrees."""
    if not can_ask():
        raise SlipstreamError("nothing was changed, as there is no terminal to ask on; add --yes to go ahead")
    if not click.confirm(inert(question)):
        raise SlipstreamError("nothing was changed")
