"""What a suite gives: tables of figures, which print as Markdown and are saved as JSON."""

import math
from collections.abc import Mapping
from typing import NamedTuple


class Figure(NamedTuple):
    value: float
    unit: str = ""
    bound: str = ""  # ">" or "<", or "~" if it is worked out from a part

    def __str__(self) -> str:
        decimals = (
            0
            if isinstance(self.value, int) or not self.value
            else 2 - math.floor(math.log10(abs(self.value)))
        )
        space = "" if self.unit in ("", "x", "%") else " "
        return f"{self.bound}{self.value:,.{max(decimals, 0)}f}{space}{self.unit}"


Row = dict[str, Figure | str]


class Table(NamedTuple):
    title: str
    rows: list[Row]
    note: str = ""

    def __str__(self) -> str:
        columns = list(dict.fromkeys(column for row in self.rows for column in row))
        rules = [
            "--:" if any(isinstance(row.get(c), Figure) for row in self.rows) else "---" for c in columns
        ]
        lines = [columns, rules, *([str(row.get(column, "")) for column in columns] for row in self.rows)]
        table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return "\n\n".join(filter(None, [f"## {self.title}", table, self.note])) + "\n"

    def as_json(self) -> dict[str, object]:
        def json_value(cell: Figure | str) -> object:
            return cell._asdict() | {"text": str(cell)} if isinstance(cell, Figure) else cell

        return self._asdict() | {
            "rows": [{column: json_value(row[column]) for column in row} for row in self.rows]
        }


def compared(case: str, sides: Mapping[str, Figure | None], target: int | None = None) -> Row:
    """The ratio says how many times better Slipstream is than the peer, if both were measured."""
    ours = sides.get("slipstream")
    peer, theirs = next((side for side in sides.items() if side[0] != "slipstream"), ("", None))
    row: Row = {"Case": case, "Slipstream": ours or ""}
    if theirs:
        row |= {"Peer": peer, "Its figure": theirs}
    if ours and theirs:
        ratio = ours.value / theirs.value if ours.unit.endswith("/s") else theirs.value / ours.value
        row["Ratio"] = Figure(ratio, "x", theirs.bound or ours.bound)
        if target:
            row |= {"Target": Figure(target, "x"), "Met": "yes" if ratio >= target else "no"}
    return row


def side_by_side(
    sides: Mapping[str, Mapping[str, Figure | None]], targets: Mapping[str, int] = {}
) -> list[Row]:
    """A row for each case, from each side's figures by case."""
    cases = dict.fromkeys(case for figures in sides.values() for case in figures)
    return [
        compared(case, {side: figures.get(case) for side, figures in sides.items()}, targets.get(case))
        for case in cases
    ]


def alone(figures: Mapping[str, Figure]) -> list[Row]:
    return side_by_side({"slipstream": figures})
