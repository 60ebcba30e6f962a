"""A shop's own page, in a real browser, follows the run that its backend has started."""

import contextlib
import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.support.server import PASSWORD, run_path, until

ORDER = """
with DAG("order"):
    @task
    def ship(run_id):
        gate("ship")
        return f"parcel of {run_id}"
    ship()
"""
PAGE = """<!doctype html><script>
async function ask(url, token, options = {}) {
  const headers = { ...(token && { Authorization: `Bearer ${token}` }), ...options.headers };
  try {
    const answer = await fetch(url, { ...options, headers });
    return [answer.status, await answer.text(), answer.headers.get("ETag")];
  } catch {
    return ["blocked"];
  }
}
const events = [];
function listen(url, token) {
  const socket = new WebSocket(url.replace("http", "ws"), token ? ["bearer", token] : []);
  socket.onmessage = ({ data }) => events.push(JSON.parse(data));
  return new Promise((resolve) => {
    socket.onopen = () => resolve("open");
    socket.onerror = () => resolve("refused");
  });
}
</script>"""


@contextlib.contextmanager
def site(folder):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=folder)
    ) as web:
        threading.Thread(target=web.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{web.server_port}"
        finally:
            web.shutdown()


def test_a_page_on_another_origin_follows_its_own_run_and_no_other(server, browser, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/index.html").write_text(PAGE)
    with (
        site(tmp_path / "shop") as listed,
        site(tmp_path / "shop") as unlisted,
        browser.new_context() as window,
    ):
        server.start(f"--cors-origins={listed}").define("order", ORDER)
        api, page = f"http://127.0.0.1:{server.port}/api/v2", window.new_page()
        mine, theirs = (api + run_path("order", name) for name in ("mine", "theirs"))
        for name in ("mine", "theirs"):
            server.trigger("order", name)
        token = server.call("POST", run_path("order", "mine") + "/tokens", status=201)["token"]
        # The ports share their cookies, so the browser sends an admin's with the shop's requests.
        login = {"username": "admin", "password": PASSWORD}
        assert window.request.post(api.replace("/api/v2", "/auth/login"), data=login).ok

        def run(function, *arguments):
            return page.evaluate(f"(given) => {function}(...given)", arguments)

        page.goto(listed)
        assert run("listen", f"{api}/events", token) == "open"
        server.open_gate("ship")
        assert "parcel of mine" in run("ask", f"{mine}/wait?result=ship", token)[1]
        assert server.finish("order", "theirs") == "success"
        until(lambda: page.evaluate("events.some(({ type, state }) => type == 'run' && state == 'success')"))
        assert {event["run_id"] for event in page.evaluate("events")} == {"mine"}
        for closed in (theirs, f"{theirs}/wait", f"{mine}/taskInstances/ship/logs/1", f"{api}/variables"):
            assert run("ask", closed, token)[0] == 403
        assert run("listen", f"{api}/events?run_id=theirs", token) == "refused"

        assert run("listen", f"{api}/events") == "refused"
        assert run("ask", theirs, None, {"credentials": "include"}) == ["blocked"]
        run("ask", f"{api}/dags/order/dagRuns", None, {"credentials": "include", "method": "POST"})
        assert len(server.runs("order")) == 2

        trigger = {"method": "POST", "headers": {"Idempotency-Key": "k", "Content-Type": "application/json"}}
        assert run("ask", f"{api}/dags/order/dagRuns", server.token, trigger)[0] == 200
        assert run("ask", mine, server.token)[2]

        page.goto(unlisted)
        assert run("ask", mine, token) == run("ask", f"{api}/version") == ["blocked"]
        assert run("listen", f"{api}/events", token) == "refused"
    assert token not in server.output.read_text()
