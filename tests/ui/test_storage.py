"""The sizes on the health page."""

import re

from playwright.sync_api import expect


def test_the_health_page_shows_how_large_history_is_and_how_long_it_is_kept(visit, shared):
    viewer = visit(shared, "viewer")
    card = viewer.open("/status").locator("section.card", has_text="Storage")
    expect(card.locator("dd").first).to_have_text(re.compile(r"^[1-9][\d.,]* \w+, kept for ever$"))
    viewer.check()
