"""A reader follows the manual beside one real server: saves each file, and types each command."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.manual import IN_ORDER, ROOT
from tests.support.server import Server, until

# The warehouse has a server, databases and tests of its own.
FOLLOWED = [page for page in IN_ORDER if page.path.parent.name != "warehouse"]
BLOCKS = [block for page in FOLLOWED for block in page.blocks]
FILES = [block for block in BLOCKS if block.language == "python"]
ONLY_LOADED = {
    "row_count": "downloads a package",
    "safe_sql": "needs a database",
    "typo": "has a mistake, for `check` to find",
}

ADDRESS = "localhost:8080"


def path_of(block):
    """A file that is not a DAG, or that commands refer to, names itself in its first line."""
    named = re.match(r"# (\S+\.py)\n", block.text)
    return named[1] if named else f"dags/{block.page.path.stem}_{block.line}.py".replace("-", "_")


SCRIPTS = {path_of(block) for block in FILES if not path_of(block).startswith("dags/")}


def stays_here(words):
    """It installs nothing, starts no server, and reaches no other."""
    match words:
        case ["slipstream", command, *rest]:
            return command not in ("serve", "worker", "providers", "python") and "--server-url" not in rest
        case ["curl", *rest]:
            return any(word.startswith(ADDRESS) for word in rest)
        case ["python" | "pytest", script]:
            return script in SCRIPTS
        case ["export", assignment]:
            return assignment.endswith("=$")  # of a command's output
    return words[0] == "cut" or words == ["source", ".venv/bin/activate"]


def is_typed(block):
    """test_references.py checks the commands of the other blocks."""
    return all(map(stays_here, block.commands))


def shows(expected, printed):
    """Apart from times and padding. `...` stands for any text."""

    def plain(text):
        text = re.sub(r"\d{4}-\d\d-\d\d([T ][\d:.+]+Z?)?|\b[\d.]+m?s\b", "TIME", text)
        return " ".join(text.split())

    pieces = re.split(r" ?\.\.\. ?", plain(expected))
    return re.fullmatch(".*".join(map(re.escape, pieces)), plain(printed))


class Reader:
    """Has a clone's dags/ and .venv in its home folder, and a server that was started there."""

    def __init__(self, folder, server):
        self.folder, self.server = folder, server
        (folder / ".slipstream").symlink_to(server.home)
        (folder / ".venv").symlink_to(sys.prefix)
        (folder / ".curlrc").write_text("fail\nsilent\nshow-error\n")
        shutil.copytree(ROOT / "dags", server.dags, dirs_exist_ok=True)
        for block in FILES:
            (folder / path_of(block)).write_text(self._addressed(block.text))

    def _addressed(self, text):
        return text.replace(ADDRESS, f"127.0.0.1:{self.server.port}")

    def follow(self, page):
        """Variables last for one page."""
        variables = self.folder / "variables"
        variables.write_text("")
        for block in filter(is_typed, page.blocks):
            for script, expected in block.steps:
                done = self._type(f"set -aeo pipefail; . {variables}\n{script}export -p > {variables}")
                report = f"{block}\n$ {script}{done.stdout}"
                if expected is None:
                    assert done.returncode == 0, report
                    assert not re.search("^(slipstream|Error): ", done.stdout, re.MULTILINE), report
                else:
                    assert shows(expected, done.stdout), report

    def _type(self, script):
        environment = {
            "HOME": str(self.folder),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "SLIPSTREAM_DATABASE_URL": self.server.database_url,
            "PYTHONUNBUFFERED": "1",  # keeps the two streams in order
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # a user has none of this suite's, which are slow to load
            "PYTEST_PLUGINS": "slipstream.testing.plugin",
        }
        return subprocess.run(
            ["bash", "-c", self._addressed(script)],
            cwd=self.folder,
            env=environment,
            input="a password that is asked for\n",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )


@pytest.fixture
def reader(tmp_path, new_database):
    with Server(tmp_path, new_database()) as server:
        yield Reader(tmp_path, server.start(SLIPSTREAM_ADMIN_PASSWORD=""))


def test_the_files_load_the_commands_do_what_is_shown_and_the_dags_succeed(reader):
    """One test, since its parts share a server and later ones use what earlier ones have made."""
    server = reader.server
    files = {file.name for file in server.dags.glob("*.py")}

    def loaded():
        assert server.import_errors() == {}
        dags = server.get("/dags")["dags"]
        return {dag["relative_fileloc"] for dag in dags} == files and [dag["dag_id"] for dag in dags]

    dag_ids = until(loaded, "a DAG from each file")
    assert ONLY_LOADED.keys() <= set(dag_ids)

    for page in FOLLOWED:
        reader.follow(page)
    assert server.get("/dagWarnings")["dag_warnings"] == []

    runnable = [dag_id for dag_id in dag_ids if dag_id not in ONLY_LOADED]
    for dag_id in runnable:
        server.set_paused(dag_id, False, wait_for_next_tick=True)
        server.trigger(dag_id, logical_date="2024-02-01T00:00:00Z")
    assert {dag_id: server.finish(dag_id) for dag_id in runnable} == dict.fromkeys(runnable, "success")


def test_every_script_and_every_curl_is_among_what_is_typed():
    typed = [words for block in filter(is_typed, BLOCKS) for words in block.commands]
    assert {words[-1] for words in typed} >= SCRIPTS
    assert [
        words for block in BLOCKS for words in block.commands if words[0] == "curl" and words not in typed
    ] == []
