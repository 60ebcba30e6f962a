"""The differences between two texts, in bounded time."""

import time
from difflib import Match, SequenceMatcher
from typing import Literal, TypedDict

CONTEXT_LINES = 3


class DiffLine(TypedDict):
    change: Literal["same", "removed", "added"]
    old_line: int | None
    new_line: int | None
    text: str


class _Matcher(SequenceMatcher[str]):
    """Past its deadline it finds no more matches, which leaves a diff that is right, but longer."""

    deadline: float

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        if time.monotonic() > self.deadline:
            return Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)


def lines_of(text: str) -> list[str]:
    """Splits text into lines as Python numbers them. `splitlines` would also break at a form feed."""
    return text.removesuffix("\n").split("\n") if text else []


def hunks(old: list[str], new: list[str], deadline: float) -> list[list[DiffLine]]:
    matcher, found = _Matcher(None, old, new), list[list[DiffLine]]()
    matcher.deadline = deadline
    for group in matcher.get_grouped_opcodes(CONTEXT_LINES):
        hunk: list[DiffLine] = []
        found.append(hunk)
        for kind, old_start, old_end, new_start, new_end in group:
            before, after = range(old_start, old_end), range(new_start, new_end)
            if kind == "equal":
                pairs = zip(before, after, strict=True)
                hunk += (
                    DiffLine(change="same", old_line=i + 1, new_line=j + 1, text=new[j]) for i, j in pairs
                )
            else:
                hunk += (
                    DiffLine(change="removed", old_line=i + 1, new_line=None, text=old[i]) for i in before
                )
                hunk += (DiffLine(change="added", old_line=None, new_line=j + 1, text=new[j]) for j in after)
    return found
