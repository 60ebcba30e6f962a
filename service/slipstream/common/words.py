"""Formats counts, lists, names and other text for messages."""

from collections.abc import Sequence


def storable(text: object) -> str:
    """Text with escapes for what Postgres and UTF-8 cannot hold."""
    return str(text).replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def first_line(text: str) -> str:
    return text.partition("\n")[0]


def looks_like_template(text: str) -> bool:
    return "{{" in text or "{%" in text


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Sequence[object], joint: str = "and", *, at_most: int | None = None) -> str:
    """As in "a, b and 7 more"."""
    names = [str(item) for item in items[:at_most]]
    if len(names) < len(items):
        names.append(f"{len(items) - len(names):,} more")
    return f"{', '.join(names[:-1])} {joint} {names[-1]}" if len(names) > 1 else "".join(names)


def instance_name(task_id: str, map_index: int | None) -> str:
    return task_id if map_index in (None, -1) else f"{task_id}[{map_index}]"
