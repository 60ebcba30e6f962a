"""Markdown as a tree of plain nodes, from which a page can be built without ever parsing HTML."""

import inspect
import re
import textwrap
from functools import cache
from typing import TYPE_CHECKING, Annotated, NotRequired, TypedDict

from msgspec import Meta

from slipstream.api.dags.render_pool import run_in_render_pool
from slipstream.api.framework.http import Model
from slipstream.api.framework.routing import Routes
from slipstream.core.access import Action

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

routes = Routes()

LONGEST_TEXT = 100_000
LONGEST_LINK = 2000
MOST_NODES = 30_000
DEEPEST = 24
_SAFE_LINK = re.compile("https?://|mailto:", re.IGNORECASE)


class MarkdownNode(TypedDict):
    tag: str
    children: list["MarkdownNode | str"]
    href: NotRequired[str]
    start: NotRequired[int]
    align: NotRequired[str]


class MarkdownTree(TypedDict):
    nodes: list[MarkdownNode | str]


class MarkdownText(Model):
    text: Annotated[str, Meta(max_length=LONGEST_TEXT)]


@routes.post("/api/v2/markdown", Action.READ_DAGS)
async def parse_markdown(body: MarkdownText) -> MarkdownTree:
    """CommonMark with tables, as a tree. HTML stays text, images become links, and nothing is stored."""
    return {"nodes": await run_in_render_pool(parse, body.text)}


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("js-default", {"maxNesting": DEEPEST})


def _dedented(text: str) -> str:
    """A docstring's first line may lack the indent that all the others have."""
    is_docstring = all(line.startswith(("    ", "\t")) for line in text.splitlines()[1:] if line.strip())
    return inspect.cleandoc(text) if is_docstring else textwrap.dedent(text)


def parse(text: str) -> list[MarkdownNode | str]:
    """Parses Markdown into nodes.

    Text with too many nodes or too much nesting is returned as one code block.
    """
    text = _dedented(text.removeprefix("\ufeff").replace("\r\n", "\n"))
    tokens = [inner for token in _parser().parse(text) for inner in token.children or [token]]
    if len(tokens) > MOST_NODES or any(token.level >= DEEPEST - 1 for token in tokens):
        return [{"tag": "pre", "children": [text]}]
    open_nodes: list[MarkdownNode] = [{"tag": "", "children": []}]
    for token in tokens:
        if token.hidden:  # the paragraphs of a tight list
            continue
        if token.nesting < 0:
            open_nodes.pop()
        elif token.nesting > 0:
            open_nodes[-1]["children"].append(node := _opened(token))
            open_nodes.append(node)
        else:
            open_nodes[-1]["children"].append(_leaf(token))
    return open_nodes[0]["children"]


def _link(address: object, children: list[MarkdownNode | str]) -> MarkdownNode:
    if len(href := str(address)) <= LONGEST_LINK and _SAFE_LINK.match(href):
        return {"tag": "a", "href": href, "children": children}
    return {"tag": "span", "children": children}


def _opened(token: "Token") -> MarkdownNode:
    if token.tag == "a":
        return _link(token.attrs["href"], [])
    node: MarkdownNode = {"tag": token.tag, "children": []}
    if "start" in token.attrs:
        node["start"] = int(token.attrs["start"])
    if "style" in token.attrs:
        node["align"] = str(token.attrs["style"]).removeprefix("text-align:")
    return node


def _leaf(token: "Token") -> MarkdownNode | str:
    match token.type:
        case "image":
            return _link(token.attrs["src"], [token.content or "image"])
        case "fence" | "code_block":
            return {"tag": "pre", "children": [token.content.removesuffix("\n")]}
        case "code_inline":
            return {"tag": "code", "children": [token.content]}
        case "hr" | "hardbreak":
            return {"tag": token.tag, "children": []}
        case "softbreak":
            return "\n"
    return token.content
