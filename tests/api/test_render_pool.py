"""Markdown, highlighting and diffs."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slipstream.api.dags import reading
from slipstream.api.dags.diffs import hunks, lines_of
from slipstream.api.dags.markdown import parse
from slipstream.api.framework.http import dump


def node(tag, *children, **more):
    return {"tag": tag, "children": list(children), **more}


@pytest.mark.parametrize(
    "text",
    ["One\n\n- two", "\ufeffOne\r\n\r\n- two\r\n", "\n    One\n\n    - two\n    ", "One\n\n    - two\n    "],
)
def test_markdown_is_the_same_however_it_was_saved_or_indented(text):
    assert parse(text) == [node("p", "One"), node("ul", node("li", "two"))]


@pytest.mark.parametrize(
    "address", ["javascript:x", "data:image/png;base64,AA", "//host", "/api", "ftp://host"]
)
def test_only_web_and_mail_addresses_become_links(address):
    assert b"href" not in dump(parse(f"[a]({address}) ![b]({address}) <{address}>"))


@pytest.mark.parametrize(
    "text",
    [">" * 500 + " deep", "*a " * 400 + "b" + " c*" * 400, "`a` " * 20_000],
    ids=["quotes", "stress", "many"],
)
def test_intricate_markdown_comes_back_whole(text):
    assert parse(text) == [node("pre", text)]


@given(st.lists(st.sampled_from([*"*_`[]()!>#-|\n \\1.", "http://a", "    ", "```", "---"])).map("".join))
def test_any_markdown_gives_only_known_tags(text):
    known = (
        "p em strong s code pre ul ol li blockquote hr br table thead tbody tr th td a span h1 h2 h3 h4 h5 h6"
    )
    nodes = parse(text)
    for one in nodes:
        if isinstance(one, dict):
            assert one["tag"] in known.split()
            nodes += one["children"]


@given(st.lists(st.sampled_from([*"\n\f\t #'\"{}\\@한", '"""', "def ", "f'", "match ", "x"])).map("".join))
def test_highlighting_keeps_every_line_as_it_is(source):
    assert ["".join(token["text"] for token in line) for line in reading.highlight(source)] == lines_of(
        source
    )


@given(
    st.lists(st.sampled_from("abc")), st.lists(st.sampled_from("abc")), st.sampled_from([-math.inf, math.inf])
)
def test_a_diff_is_right_even_past_its_deadline(old, new, deadline):
    lines = [line for hunk in hunks(old, new, deadline) for line in hunk]
    removed = {line["old_line"] for line in lines if line["change"] == "removed"}
    made = [text for number, text in enumerate(old, 1) if number not in removed]
    for line in lines:
        if line["change"] == "added":
            made.insert(line["new_line"] - 1, line["text"])
    assert made == new


def test_a_long_diff_says_where_it_was_cut():
    texts = {"a": ("x\n", None), "b": ("", "y\n" * 30_000), "c": (None, "y\n" * 6000), "d": ("x\n", "y\n")}
    found = [(one["change"], one["is_cut"], sum(map(len, one["hunks"]))) for one in reading.compare(texts)]
    assert found == [("removed", False, 1), ("changed", True, 0), ("added", True, 4999), ("changed", True, 0)]
