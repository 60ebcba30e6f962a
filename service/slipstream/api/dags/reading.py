"""The routes that show a DAG's source code, with highlighting and diffs, and its tasks' docs."""

import time
from collections.abc import Iterator
from importlib.util import decode_source
from typing import Literal, TypedDict

from aiohttp import web

from slipstream.api.dags.definitions import find_version
from slipstream.api.dags.diffs import DiffLine, hunks, lines_of
from slipstream.api.dags.render_pool import run_in_render_pool
from slipstream.api.dags.schemas import DagName, dag_name
from slipstream.api.framework import http
from slipstream.api.framework.paths import DAG
from slipstream.api.framework.routing import Routes
from slipstream.common.errors import ForbiddenError, NotFoundError
from slipstream.core.access import LOWEST_ROLE, Action, User, may
from slipstream.protocol.jobs import Program
from slipstream.services.context import Context
from slipstream.store.tables import dags
from slipstream.store.tables.files import read_file

routes = Routes()

LONGEST_HIGHLIGHTED = 200_000  # characters
LONGEST_COMPARED = 20_000  # lines of a file
LONGEST_DIFF = 5000  # lines, of all files
DIFF_SECONDS = 2

_KINDS = {
    "Comment": "comment",
    "Keyword": "keyword",
    "Operator.Word": "keyword",
    "Literal.String": "string",
    "Literal.Number": "number",
    "Name.Decorator": "decorator",
    "Name.Function": "definition",
    "Name.Class": "definition",
}


class DagSource(DagName):
    content: str
    version_number: int
    file: str
    files: list[str]


@routes.get("/api/v2/dagSources/{dag_id}", Action.READ_DAGS, media=[http.TEXT])
async def get_source(
    request: web.Request,
    context: Context,
    user: User,
    dag_id: str,
    version_number: int | None = None,
    file: str | None = None,
) -> DagSource | web.Response:
    """A version's DAG file. An admin may ask for another of `files`: the local modules that it imported."""
    source = await _find_source(context, user, dag_id, version_number, file)
    if http.preferred(request, http.JSON, http.TEXT) == http.TEXT:
        return web.Response(text=source["content"])
    return source


def _readable_files(user: User, dag_id: str, program: Program) -> dict[str, str]:
    is_all = may(user, Action.READ_ALL_FILES, dag_id)
    return {file: digest for file, digest in program.sources.items() if is_all or file == program.file}


async def _read_masked(context: Context, digest: str) -> str:
    return context.secrets.mask(decode_source(await read_file(context.database.api, context.cipher, digest)))


async def _find_source(
    context: Context, user: User, dag_id: str, version_number: int | None, file: str | None
) -> DagSource:
    pool, row = context.database.api, await find_version(context, dag_id, version_number)
    program = (await context.versions.get(pool, row["version"])).program
    file, readable = file or program.file, _readable_files(user, dag_id, program)
    if file != program.file and not may(user, Action.READ_ALL_FILES, dag_id):
        needed = LOWEST_ROLE[Action.READ_ALL_FILES]
        raise ForbiddenError(f"files other than the DAG file need the role {needed}")
    if file not in readable:
        raise NotFoundError(f"version {row['version_number']} of {dag_id} has no file {file!r}")
    return {
        **dag_name(row),
        "content": await _read_masked(context, readable[file]),
        "version_number": row["version_number"],
        "file": file,
        "files": sorted(readable),
    }


class CodeToken(TypedDict):
    kind: str
    text: str


class HighlightedSource(TypedDict):
    version_number: int
    file: str
    files: list[str]
    lines: list[list[CodeToken]]


def _tokens(source: str) -> Iterator[tuple[str, str]]:
    from pygments.lexers.python import PythonLexer

    for _, token_type, text in PythonLexer().get_tokens_unprocessed(source):
        name = ".".join(token_type)
        yield next((kind for prefix, kind in _KINDS.items() if name.startswith(prefix)), "plain"), text


def highlight(source: str) -> list[list[CodeToken]]:
    lines: list[list[CodeToken]] = [[]]
    for kind, text in _tokens(source) if len(source) <= LONGEST_HIGHLIGHTED else [("plain", source)]:
        for number, part in enumerate(text.split("\n")):
            if number:
                lines.append([])
            if (line := lines[-1]) and line[-1]["kind"] == kind:
                line[-1]["text"] += part
            elif part:
                line.append({"kind": kind, "text": part})
    return lines if lines[-1] else lines[:-1]


@routes.get("/api/v2/dagSources/{dag_id}/highlighted", Action.READ_DAGS)
async def get_highlighted_source(
    context: Context, user: User, dag_id: str, version_number: int | None = None, file: str | None = None
) -> HighlightedSource:
    """A file of a version, as lines of tokens. In one of over 200,000 characters, all are `plain`."""
    source = await _find_source(context, user, dag_id, version_number, file)
    return {
        "version_number": source["version_number"],
        "file": source["file"],
        "files": source["files"],
        "lines": await run_in_render_pool(highlight, source["content"]),
    }


class FileDiff(TypedDict):
    file: str
    change: Literal["added", "removed", "changed"]
    hunks: list[list[DiffLine]]
    is_cut: bool


class SourceDiff(TypedDict):
    from_version: int
    to_version: int
    files: list[FileDiff]
    hidden_files: int


def compare(texts: dict[str, tuple[str | None, str | None]]) -> Iterator[FileDiff]:
    deadline, room = time.monotonic() + DIFF_SECONDS, LONGEST_DIFF
    for file, (before, after) in texts.items():
        old, new = lines_of(before or ""), lines_of(after or "")
        diff: FileDiff = {
            "file": file,
            "change": "added" if before is None else "removed" if after is None else "changed",
            "hunks": [],
            "is_cut": not room or max(len(old), len(new)) > LONGEST_COMPARED,
        }
        for hunk in [] if diff["is_cut"] else hunks(old, new, deadline):
            if shown := hunk[:room]:
                diff["hunks"].append(shown)
            diff["is_cut"] = len(shown) < len(hunk)
            room -= len(shown)
        yield diff


def _differing(old: dict[str, str], new: dict[str, str]) -> set[str]:
    return {file for file in old.keys() | new.keys() if old.get(file) != new.get(file)}


@routes.get("/api/v2/dagSources/{dag_id}/diff", Action.READ_DAGS)
async def compare_sources(
    context: Context, user: User, dag_id: str, from_version: int, to_version: int | None = None
) -> SourceDiff:
    """The files that differ between two versions; by default the second is the newest.

    Only an admin is shown other files than the DAG file. `hidden_files` counts those that were left out.
    """
    rows = [await find_version(context, dag_id, number) for number in (from_version, to_version)]
    programs = [(await context.versions.get(context.database.api, row["version"])).program for row in rows]
    old, new = (_readable_files(user, dag_id, program) for program in programs)

    async def read(digest: str | None) -> str | None:
        return digest and await _read_masked(context, digest)

    changed = sorted(_differing(old, new))
    hidden = _differing(programs[0].sources, programs[1].sources).difference(changed)
    texts = {file: (await read(old.get(file)), await read(new.get(file))) for file in changed}
    files = await run_in_render_pool(lambda: list(compare(texts)))
    return {
        "from_version": from_version,
        "to_version": rows[1]["version_number"],
        "files": files,
        "hidden_files": len(hidden),
    }


class TaskDocs(TypedDict):
    docs: dict[str, str]


@routes.get(DAG + "/taskDocs", Action.READ_DAGS)
async def list_task_docs(context: Context, dag_id: str, task_id: str | None = None) -> TaskDocs:
    """By task, the `doc_md` of those in the newest version that have one."""
    dag = await dags.get_dag(context.database.api, dag_id)
    tasks = (await context.versions.get(context.database.api, dag.version)).spec.tasks
    wanted = (task for task in tasks if task_id in (None, task.task_id))
    return {"docs": {task.task_id: context.secrets.mask(task.doc_md) for task in wanted if task.doc_md}}
