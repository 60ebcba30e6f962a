"""The health page, and the home page's notice, as the scheduler and the database come and go."""

import contextlib
import re

from playwright.sync_api import expect

from tests.support.server import Server


@contextlib.contextmanager
def silenced(server, since):
    server.sql("CREATE FUNCTION mute() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'")
    server.sql("CREATE TRIGGER mute BEFORE INSERT ON heartbeat FOR EACH ROW EXECUTE FUNCTION mute()")
    server.sql(f"UPDATE heartbeat SET at = at - interval '{since}'")
    try:
        yield
    finally:
        server.sql("DROP FUNCTION mute CASCADE")


def test_a_scheduler_that_stops_is_noticed_with_no_polling_and_leaves_a_gap(visit, shared):
    viewer = visit(shared, "viewer")
    page, home = viewer.open("/status?period=day"), visit(shared, "viewer").open("/")
    expect(page.get_by_role("heading", name="The scheduler is well")).to_be_visible()
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    beat = page.locator(".health-status time")
    for _ in range(2):
        expect(beat).not_to_have_text(beat.inner_text())
    assert not [url for url in asked if "heartbeats" not in url] and len(asked) < 2  # one, if it stalled

    with silenced(shared, since="2 hours"):
        expect(page.get_by_role("heading", name="The scheduler is not running")).to_be_visible()
        expect(home.get_by_role("alert")).to_contain_text("The scheduler is not running")
        expect(page.locator("tbody tr").first).to_contain_text("Now2 h so far")
        viewer.check()
    expect(page.get_by_role("heading", name="The scheduler is well")).to_be_visible()
    expect(home.get_by_role("alert")).to_have_count(0)
    expect(page.get_by_role("cell", name="2 h", exact=True)).to_be_visible()
    expect(page.get_by_role("img", name="Heartbeat")).to_have_accessible_name(re.compile("gaps?, in red"))


def test_it_says_so_while_the_database_is_gone(visit, tmp_path, new_database, shared):
    with Server(tmp_path, new_database()) as server:
        viewer = visit(server.start(), "viewer")
        viewer.allow("status of 503")
        page, other = viewer.open("/status"), viewer.context.new_page()
        name = server.sql("SELECT current_database()")[0][0]
        shared.sql(f'ALTER DATABASE "{name}" ALLOW_CONNECTIONS false')
        try:
            shared.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1", name)
            expect(page.get_by_role("heading", name="The database is not answering")).to_be_visible()
            expect(page.get_by_role("img", name="Loop lag")).to_be_visible()
            expect(page.locator(".connection")).to_contain_text("The server has lost its database")
            assert other.goto("/pools").status == 503
            expect(other.get_by_role("heading", name="The database is not answering")).to_be_visible()
        finally:
            shared.sql(f'ALTER DATABASE "{name}" ALLOW_CONNECTIONS true')
        expect(page.get_by_role("heading", name="The scheduler is well")).to_be_visible()
        expect(page.locator(".connection")).to_be_empty()
        expect(other.get_by_role("link", name="default_pool")).to_be_visible()
        other.close()
        page.close()
