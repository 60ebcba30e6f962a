"""The README and docs/, taken apart: headings, links, table rows, code in the text, and fenced blocks."""

import re
import shlex
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
_SHELL_OPERATORS = {"(", ")", "|", ";", "&&"}


class Block(NamedTuple):
    page: "Page"
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def steps(self):
        """Scripts, each with what it prints if the block shows that."""
        if self.language == "sh":
            return [(self.text, None)]
        if self.language == "console":
            return re.findall(r"^\$ ((?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", self.text, re.MULTILINE)
        return []

    @property
    def commands(self):
        return [words for script, _ in self.steps for words in commands_in(script)]


def commands_in(script):
    """The words of each simple command, without the variables that are set before it."""
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        for is_operator, group in groupby(lexer, _SHELL_OPERATORS.__contains__):
            words = list(group)
            while words and re.match(r"\w+=", words[0]):
                del words[0]
            if words and not is_operator:
                yield [Path(words[0]).name, *words[1:]]


class Page:
    def __init__(self, path):
        self.path = path
        self.text = path.read_text()

    def __str__(self):
        return str(self.path.relative_to(ROOT))

    @cached_property
    def _tokens(self):
        return MarkdownIt().enable("table").parse(self.text)

    @cached_property
    def _inline(self):
        return [child for token in self._tokens for child in token.children or ()]

    @property
    def blocks(self):
        fences = (token for token in self._tokens if token.type == "fence")
        return [Block(self, fence.map[0] + 1, fence.info, fence.content) for fence in fences]

    @property
    def spans(self):
        return [token.content for token in self._inline if token.type == "code_inline"]

    @property
    def links(self):
        targets = (token.attrGet("href") or token.attrGet("src") for token in self._inline)
        return [target for target in targets if target and not re.match("https?:", target)]

    @property
    def anchors(self):
        """As GitHub makes them from the headings."""
        return [
            re.sub(r"[^\w -]", "", title.content.lower()).replace(" ", "-")
            for opening, title in zip(self._tokens, self._tokens[1:], strict=False)
            if opening.type == "heading_open"
        ]

    def section(self, title):
        """The text below a second-level heading."""
        return self.text.split(f"\n## {title}\n")[1].split("\n## ")[0]


PAGES = [Page(path) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))]
BLOCKS = [block for page in PAGES for block in page.blocks]


def page(name):
    (found,) = (each for each in PAGES if str(each) == f"docs/{name}")
    return found


INDEX = page("README.md")
_LISTED = [ROOT / "README.md", *((INDEX.path.parent / link).resolve() for link in INDEX.links)]
IN_ORDER = sorted((each for each in PAGES if each.path in _LISTED), key=lambda each: _LISTED.index(each.path))
