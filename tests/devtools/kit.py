"""A user's project, with a temporary folder of its own in which anything left behind shows."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from textwrap import dedent

from tests.support.server import SLIPSTREAM

IMPORTS = """\
import os, time
from datetime import datetime, timedelta
from airflow import DAG
from airflow.decorators import task
from airflow.hooks.base import BaseHook
from airflow.models import Variable
from airflow.operators.bash import BashOperator
from airflow.operators.trigger_dagrun import TriggerDagRunOperator
"""


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.temporary = Path(tempfile.mkdtemp(prefix="slipstream-test-"))
        self.temporary.chmod(0o711)  # as root, Postgres runs under another account
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("AIRFLOW", "SLIPSTREAM", "PYTEST"))
        }
        self.env = inherited | {"TMPDIR": str(self.temporary), "SLIPSTREAM_RETRY_DELAY": "0"}

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text).lstrip("\n"))

    def define(self, name, body):
        self.write(name, IMPORTS + dedent(body))

    def start(self, *command, **env):
        pipe = subprocess.PIPE
        return subprocess.Popen(
            command, cwd=self.folder, env=self.env | env, stdout=pipe, stderr=pipe, text=True
        )

    def finish(self, process):
        out, err = process.communicate()
        print(out, err)
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def slipstream(self, *arguments, **env):
        return self.finish(self.start(SLIPSTREAM, *arguments, **env))

    def data(self, *arguments, **env):
        return json.loads(self.slipstream(*arguments, "--json", **env).stdout)

    def pytest(self, *arguments, **env):
        """With only our entry point, as the other installed plugins are slow to load."""
        command = sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "slipstream"
        return self.finish(self.start(*command, *arguments, **env))

    def leftovers(self):
        """Folders, and processes that have the temporary folder in their environment or arguments."""
        found = [path.name for path in self.temporary.glob("slipstream-*")]
        for process in Path("/proc").glob("[0-9]*"):
            try:
                command = (process / "cmdline").read_bytes()
                if os.fsencode(self.temporary) in command + (process / "environ").read_bytes():
                    found.append(command)
            except OSError:
                continue
        return found

    def remove(self):
        shutil.rmtree(self.temporary)


def states(run):
    return {(each["task_id"], each["map_index"]): each["state"] for each in run["task_instances"]}
