"""The template filters that make any value into one literal."""

import re
import shlex

_AMBIGUOUS_BACKSLASH = re.compile(r"\\(?:'|\Z)")


def shell_quote(value: object) -> str:
    """One word for Bash, or one for each item of a list."""
    if isinstance(value, list | tuple):
        return " ".join(map(shell_quote, value))
    return shlex.quote(str(value))


def sql_quote(value: object) -> str:
    """A literal of standard SQL, or one for each item of a list."""
    if isinstance(value, list | tuple):
        return ", ".join(map(sql_quote, value))
    if value is None:
        return "NULL"
    if isinstance(value, int | float):
        return str(value).upper() if value >= 0 else f"({value})"  # after a minus it would begin a comment
    if _AMBIGUOUS_BACKSLASH.search(text := str(value)):
        raise ValueError(
            "sql_quote cannot quote a backslash before a quote or at the end, as databases disagree on it; "
            "pass the value with parameters="
        )
    return "'" + text.replace("'", "''") + "'"
