"""Running commands as people do: in a pipe, in the background, or on a terminal."""

import contextlib
import json
import os
import pty
import select
import subprocess

from tests.support.server import SLIPSTREAM, until

# extract >> load >> report. A task waits if its run's conf names a gate, and load fails on the 3rd of a
# month until the gate "<dag>-fixed" is open.
PIPELINE = """
import pendulum

with DAG("{dag_id}", start_date=pendulum.datetime(2024, 1, 1, tz="Asia/Seoul"), {arguments}):
    @task
    def extract(dag_run):
        print("extracting with {code} code")
        note("extract began")
        if "gate" in dag_run.conf:
            gate(dag_run.conf["gate"])

    @task
    def load(logical_date):
        if logical_date.in_timezone("Asia/Seoul").day == 3 and not is_open("{dag_id}-fixed"):
            raise ValueError("no rows")

    extract() >> load() >> EmptyOperator(task_id="report")
"""


def pipeline(server, dag_id, arguments='schedule="0 12 * * *"', code="first"):
    server.define(dag_id, PIPELINE.format(dag_id=dag_id, arguments=arguments, code=code))


def succeeds(server, *arguments):
    done = server.command(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def data(server, *arguments):
    return json.loads(succeeds(server, *arguments, "--json"))


def refusal(done):
    """The one line with which a command failed."""
    assert done.returncode == 1, done
    (line,) = done.stderr.splitlines()
    return line.removeprefix("slipstream: ")


def rows(table):
    """Its lines, without the padding."""
    return [" ".join(line.split()) for line in table.splitlines()]


class Session:
    """A command that is still running, on a terminal or with its output in a pipe."""

    def __init__(self, server, *arguments, terminal=True):
        self._ours, theirs = pty.openpty() if terminal else os.pipe()
        self.process = subprocess.Popen(
            [SLIPSTREAM, *arguments],
            env=os.environ | {"SLIPSTREAM_HOME": str(server.home), "COLUMNS": "100"},
            stdin=theirs if terminal else subprocess.DEVNULL,
            stdout=theirs,
            stderr=theirs,
        )
        os.close(theirs)
        self._received = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.screen())
        os.close(self._ours)

    def screen(self):
        with contextlib.suppress(OSError):  # how a terminal says that its other end is closed
            while select.select([self._ours], [], [], 0)[0] and (piece := os.read(self._ours, 1 << 16)):
                self._received += piece
        return self._received.decode(errors="replace")

    def expect(self, text):
        until(lambda: text in self.screen(), repr(text))

    def answer(self, question, reply):
        self.expect(question)
        os.write(self._ours, f"{reply}\n".encode())

    def exit_code(self):
        until(lambda: (self.screen(), self.process.poll())[1] is not None, "the command to end")
        return self.process.returncode
