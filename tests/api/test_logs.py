"""Following, paging, searching and downloading logs."""

import io
import json
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slipstream.api.logs import log_files
from tests.cli.kit import Session
from tests.support.server import NATIVE, run_path, until
from tests.support.streams import Socket
from tests.support.visitors import Visitor, bearer

STAMP = "2024-03-10T06:30:01.204Z "
STORY = """
from airflow.providers.standard.triggers.file import FileTrigger
from airflow.sdk import BaseOperator

class Teller(BaseOperator):
    def execute(self, context):
        print("once", flush=True)
        gate(context["run_id"] + "-middle")
        print("upon", flush=True)
        path = f"{os.environ['SCRATCH']}/gate-{context['run_id']}-end"
        self.defer(trigger=FileTrigger(filepath=path, poke_interval=0.05), method_name="go_on")

    def go_on(self, context, event):
        print("a time")

with DAG("story"):
    @task
    def first(run_id, dag_run):
        gate(run_id + "-start")
        assert not dag_run.conf.get("fail")

    first() >> Teller(task_id="tell") >> EmptyOperator(task_id="empty")
"""


@pytest.fixture(scope="module")
def api(shared):
    shared.define("story", STORY, NATIVE)
    shared.define(
        "long",
        """
        with DAG("long"):
            @task
            def talk(count):
                print("\\n".join(f"line {n} " + "ÉTÉ 여름" * (n % 1000 == 0) for n in range(count)))
                print("x" * 3000 + " needle " + "y" * 3000)
            talk.expand(count=[20_000])
        """,
    )
    assert shared.run("long") == "success"
    return shared


def log_path(task_id, run_id, number=1):
    return f"{run_path('story', run_id)}/taskInstances/{task_id}/logs/{number}"


def long_log(route):
    return (
        f"{run_path('long', 'r')}/taskInstances/talk/logs/1/{route}{'&' if '?' in route else '?'}map_index=0"
    )


def lines_of(messages):
    return [line for message in messages if isinstance(message, dict) for line in message.get("content", ())]


def says(text):
    return lambda message: any(line["event"] == text for line in message.get("content", ()))


def test_a_tail_waits_for_the_try_follows_it_through_a_deferral_and_ends_with_it(api):
    api.trigger("story", "told")
    follow = log_path("tell", "told") + "/follow"
    with Socket(api, follow + "?keepalive=60") as tail:
        assert tail.read() == {"type": "keepalive"}
        api.open_gate("told-start")
        messages = tail.read_until(says("once"))
        api.open_gate("told-middle")
        messages += tail.read_until(says("upon"))
        until(lambda: api.states("story", "told")["tell"] == "deferred")
        resume = messages[-1]["end"]
        api.open_gate("told-end")
        rest = tail.read_all()
    assert rest[-2:] == [{"type": "end", "state": "success"}, 1000]
    whole = "\n".join(line["event"] for line in lines_of(messages + rest))
    assert "a time" in whole and whole == api.log("story", "tell", "told")
    with Socket(api, f"{follow}?offset={resume}") as again:
        assert lines_of(again.read_all()) == lines_of(rest)
    assert api.finish("story", "told") == "success"
    with Socket(api, log_path("empty", "told") + "/follow") as silent:
        assert silent.read_all() == [{"type": "end", "state": "success"}, 1000]


def test_a_tail_ends_when_the_try_will_not_be_made(api):
    api.trigger("story", "untold", conf={"fail": True})
    with Socket(api, log_path("tell", "untold") + "/follow") as tail:
        api.open_gate("untold-start")
        assert tail.read_all() == [{"type": "end", "state": None}, 1000]
    api.call("GET", log_path("nobody", "untold") + "/follow", status=404)
    done = api.command("tasks", "log", "story", "untold", "first", "--follow")
    assert done.returncode == 1 and "AssertionError" in done.stdout and "ended as failed" in done.stderr


def test_the_command_follows_across_a_restart_and_prints_each_line_once(server):
    server.start().define("story", STORY, NATIVE)
    server.trigger("story", "told")
    with Session(server, "tasks", "log", "story", "told", "tell", "-f", terminal=False) as session:
        server.open_gate("told-start")
        session.expect("Z once")
        server.stop(signal.SIGKILL)
        session.expect("waiting for it")
        server.open_gate("told-middle")
        server.open_gate("told-end")
        server.start()
        assert session.exit_code() == 0
        printed = [line for line in session.screen().splitlines() if "waiting for it" not in line]
    assert printed == server.command("tasks", "log", "story", "told", "tell").stdout.splitlines()


def test_paging_up_following_and_downloading_give_the_same_log(api):
    pages = [api.get(long_log("range"))]
    assert pages[0]["end"] == pages[0]["size"]
    while pages[0]["start"]:
        pages.insert(0, api.get(long_log(f"range?before={pages[0]['start']}&size=100000")))
    lines = lines_of(pages)
    file = Visitor(api.port, bearer(api.token)).ask("GET", "/api/v2" + long_log("download"))
    assert file.body == "".join(f"{line['timestamp']} {line['event']}\n" for line in lines)
    assert file.headers["Content-Disposition"].startswith("attachment") and len(pages) > 5
    assert api.get(long_log(f"range?after={lines[7]['offset']}&size=1"))["content"] == [lines[7]]
    api.call("GET", long_log("range?after=1&before=2"), status=422)
    with Socket(api, long_log("follow?tail_bytes=7000")) as tail:
        assert lines_of(tail.read_all()) == [
            line for line in lines if line["offset"] >= pages[0]["size"] - 7000
        ]
    assert lines_of(map(json.loads, api.get(long_log("follow")).splitlines())) == lines


def test_a_search_gives_offsets_and_goes_on_where_it_stopped(api):
    first = api.get(long_log("search?text=%C3%A9t%C3%A9&limit=15"))
    rest = api.get(long_log(f"search?text=%C3%A9t%C3%A9&offset={first['next_offset']}"))
    matches = first["matches"] + rest["matches"]
    assert [int(match["event"].split()[1]) for match in matches] == list(range(0, 20_000, 1000))
    assert rest["next_offset"] is None
    assert api.get(long_log(f"range?after={matches[9]['offset']}&size=1"))["content"] == [matches[9]]
    (needle,) = api.get(long_log("search?text=NEEDLE"))["matches"]
    assert " needle " in needle["event"] and len(needle["event"]) < 500
    for absent in ("NEEDLE&match_case=true", "line.1", needle["timestamp"][:10]):
        assert api.get(long_log(f"search?text={absent}"))["matches"] == []


def test_a_search_that_runs_out_of_time_says_where_to_go_on():
    log = log_files.Log(io.BytesIO(f"{STAMP}hay\n".encode() * 10_000 + f"{STAMP}needle\n".encode()))
    steps = [log_files.Found([], 0)]
    while (offset := steps[-1].next_offset) is not None:
        steps.append(log_files.search(log, "needle", offset, match_case=True, at_most=9, seconds=0))
    assert len(steps) > 3 and [match["offset"] for step in steps for match in step.matches] == [290_000]


@given(st.lists(st.sampled_from([b"\n", b"a", "줄".encode(), b"\r"])), st.integers(1, 9), st.integers(0, 60))
def test_pages_in_both_directions_hold_each_whole_line_once(parts, size, offset):
    data = b"".join(parts)
    log = log_files.Log(io.BytesIO(data))
    pieces = [log.before(offset, size), log.after(offset, size)]
    while pieces[0].start:
        pieces.insert(0, log.before(pieces[0].start, size))
    while pieces[-1].data:
        pieces.append(log.after(pieces[-1].end, size))
    assert b"".join(piece.data for piece in pieces) == data[: data.rfind(b"\n") + 1]
    assert all(piece.data[-1:] in (b"", b"\n") for piece in pieces)
