"""Running `slipstream check` in a project whose DAG folder is `dags`."""

import json
import os
import subprocess
from textwrap import dedent

from tests.support.server import SLIPSTREAM


def write(root, files):
    for name, text in files.items():
        path = root / "dags" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text))
    return root


def line_of(text):
    """The line that is marked "here"."""
    return next(number for number, line in enumerate(text.splitlines(), 1) if "# here" in line)


def check(root, *arguments, **environment):
    ours = {
        name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "SLIPSTREAM"))
    }
    command = [SLIPSTREAM, "check", *arguments]
    return subprocess.run(command, cwd=root, env=ours | environment, capture_output=True, text=True)


def report(root, *arguments, **environment):
    done = check(root, *arguments, "--json", **environment)
    assert done.stderr == ""
    found = json.loads(done.stdout)
    assert done.returncode == (0 if found["passed"] else 1)
    return found
