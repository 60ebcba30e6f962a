"""Reads `.airflowignore`, which has regular expressions in Airflow 2, and .gitignore-style globs in Airflow
3.
"""

import re
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import structlog
from pathspec import GitIgnoreSpec

log = structlog.get_logger()

IGNORE_FILE = ".airflowignore"
Syntax = Literal["regexp", "glob"]

_COMMENT = re.compile(r"\s*#.*")
_ONLY_IN_REGEXP = re.compile(r"[\\^$|(+]|(?<!\*)\.\*(?!\Z)|\A[^*]+\.\*\Z")
_ONLY_IN_GLOB = re.compile(r"\A[!/]|(?<![.)\]])\*|\A\.\*\Z")


class Rule(NamedTuple):
    folder: str  # of the file that holds it, such as "team/"
    matches: Callable[[str], object]
    is_glob: bool
    ignores: bool  # a glob that begins with ! takes a path back in


def rules_of(text: str, folder: str, siblings: Collection[str], syntax: Syntax | None) -> list[Rule]:
    """Parse an ignore file. With no `syntax`, each line's syntax is inferred, and an ambiguous line follows
    the others.

    If no line settles it, the name of an entry in the folder matches just that entry, and other text matches
    any part of a path.
    """
    lines = list(filter(None, (_COMMENT.sub("", line).strip() for line in text.splitlines())))
    shown = [_syntax_of(line) for line in lines]
    kinds = set(filter(None, shown))
    usual = kinds.pop() if len(kinds) == 1 else None
    rules = (
        _rule(
            line, folder, syntax or own or usual or ("glob" if line.split("/")[0] in siblings else "regexp")
        )
        for line, own in zip(lines, shown, strict=True)
    )
    return list(filter(None, rules))


def is_ignored(rules: Sequence[Rule], name: str, *, is_folder: bool) -> bool:
    """`name` is a path below the DAG folder. The last rule that matches decides."""
    for rule in reversed(rules):
        if rule.matches(name.removeprefix(rule.folder) + "/" * is_folder if rule.is_glob else name):
            return rule.ignores
    return False


def _syntax_of(line: str) -> Syntax | None:
    if _ONLY_IN_REGEXP.search(line) and not line.startswith(("*", "!")):
        return "regexp"
    return "glob" if _ONLY_IN_GLOB.search(line) else None


@lru_cache(maxsize=4096)  # The cache also keeps each scan from repeating the warning.
def _rule(line: str, folder: str, syntax: Syntax) -> Rule | None:
    try:
        if syntax == "regexp":
            return Rule(folder, re.compile(line).search, is_glob=False, ignores=True)
        glob = GitIgnoreSpec.from_lines([line.removeprefix("!")])
        return Rule(folder, glob.match_file, is_glob=True, ignores=not line.startswith("!"))
    except (re.error, ValueError) as error:
        log.warning(
            f"skipped a line that is not a valid {syntax}",
            file=folder + IGNORE_FILE,
            line=line,
            error=str(error),
        )
        return None
