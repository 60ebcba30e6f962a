"""Real Chromium, on a real server."""

import contextlib
import os
import re
import shutil

from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect, sync_playwright

from tests.support.server import PASSWORD

DESKTOP, PHONE = {"width": 1360, "height": 860}, {"width": 390, "height": 800}
# It would run, or load an image, if it were ever taken for markup.
MARKUP = "<img src=x onerror=alert(1)><script>alert(1)</script><b>한글</b>"
expect.set_options(timeout=30_000)


@contextlib.contextmanager
def chromium():
    # With none of these, it is Playwright's own, which `make test` installs on Ubuntu.
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    # No name resolves, so nothing can be fetched from another host.
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        yield browser
        browser.close()


class Visit:
    """One window. With a `role`, it is logged in as a user of that name."""

    def __init__(self, browser, server, role, viewport=DESKTOP, **options):
        self.url = f"http://127.0.0.1:{server.port}"
        self.context = browser.new_context(base_url=self.url, viewport=viewport, **options)
        self.page = self.context.new_page()
        self.errors, self._expected = [], []
        self.page.on("console", lambda message: message.type == "error" and self._note(message.text))
        self.page.on("pageerror", lambda error: self._note(error.stack))
        self.page.on("dialog", lambda dialog: self._note("an alert was shown") or dialog.dismiss())
        if role:
            login = {"username": role, "password": PASSWORD}
            server.request("POST", "/api/v2/users", login | {"role": role})
            assert self.context.request.post("/auth/login", data=login).ok

    def _note(self, error):
        if not any(re.search(pattern, error) for pattern in self._expected):
            self.errors.append(error)

    def allow(self, pattern):
        """Chromium itself logs each refused request, such as "status of 409"."""
        self._expected.append(pattern)

    def open(self, path):
        self.page.goto(path)
        self.settle()
        return self.page

    def move(self, path):
        """As by a link, which takes a fraction of a load. The old view is gone before the new one comes."""
        go = "(path) => { history.pushState(null, '', path); dispatchEvent(new PopStateEvent('popstate')) }"
        self.page.evaluate(go, "/nowhere")
        expect(self.page.get_by_text("There is no such page.")).to_be_visible()
        self.page.evaluate(go, path)
        expect(self.page.get_by_text("There is no such page.")).to_have_count(0)
        self.settle()
        return self.page

    def settle(self):
        expect(self.page.locator("main")).to_be_visible()
        expect(self.page.locator(".loading")).to_have_count(0)

    def check(self):
        """That what is shown is accessible, fits the window, and has made no markup of MARKUP."""
        self.settle()
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(AXE_SCRIPT)
        # Carrying what passed out of the browser takes nearly as long as the check.
        violations = self.page.evaluate(
            "axe.run({resultTypes: ['violations']}).then((all) => all.violations)"
        )
        serious = [
            f"{violation['id']}: {node['html']} {node['failureSummary']}"
            for violation in violations
            for node in violation["nodes"][:3]
            if violation["impact"] in ("serious", "critical")
        ]
        assert not serious, "\n".join([self.page.url, *serious])
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), self.page.url
        expect(self.page.locator("img[src=x], body script, b")).to_have_count(0)

    def close(self):
        self.context.close()
