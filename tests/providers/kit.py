"""Running a few tasks on a real server."""

import itertools
import textwrap

_numbers = itertools.count()


def fresh_name():
    return f"n{next(_numbers)}"


def connect(server, fields, name=None):
    """Store a connection, and return its id."""
    name = name or fresh_name()
    server.call("POST", "/connections", {"connection_id": name, **fields}, 201)
    return name


class Flow:
    """A DAG made of `body`. Each of `values` is a global of its file."""

    def __init__(self, server, imports, body, dialect=None, **values):
        self.server, self.name = server, fresh_name()
        head = "from airflow.sdk import DAG, chain, task\n" + textwrap.dedent(imports) + "\n"
        head += "".join(f"{name} = {value!r}\n" for name, value in values.items())
        tasks = textwrap.indent(textwrap.dedent(body), "    ")
        server.define(
            self.name, f"with DAG({self.name!r}, schedule=None, dialect={dialect!r}):\n{tasks}", head
        )

    def start(self):
        self.server.trigger(self.name, logical_date="2024-03-01T00:00:00Z")
        return self

    def finish(self, failing=()):
        """Wait for the end. The tasks in `failing` must have failed, and all others succeeded."""
        self.server.finish(self.name)
        states = self.states()
        expected = {task: "failed" if task in failing else "success" for task in (*states, *failing)}
        odd = [task for task, state in states.items() if state == "failed" and task not in failing]
        assert states == expected, "\n".join(self.log(task)[-3000:] for task in odd)
        return self

    def run(self, failing=()):
        return self.start().finish(failing)

    def states(self):
        return self.server.states(self.name)

    def value(self, task):
        return self.server.xcom(self.name, task)

    def log(self, task):
        return self.server.log(self.name, task)

    def shown(self, task):
        """All that a viewer can read about a task."""
        return self.log(task) + str(self.server.instances(self.name)[task]) + self.server.output.read_text()
