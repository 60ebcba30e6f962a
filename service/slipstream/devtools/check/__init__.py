"""`slipstream check`: its options, and what it prints."""

from __future__ import annotations

import linecache
import os
import re
import signal
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from slipstream.cli.support import formatting, options, output
from slipstream.common.errors import SlipstreamError
from slipstream.common.words import counted
from slipstream.protocol.diagnostics import Kind, provider_named_in

if TYPE_CHECKING:
    from slipstream.devtools.check.report import Report

_Json = dict[str, Any]
_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}
_RUNS_SHOWN = 3
_IGNORE_COMMENT = re.compile(r"slipstream: ignore\[([^]]*)\]")
_COMMENT_MARKS = ("#", "--", "{#")


@click.command()
@click.argument("path", type=click.Path(path_type=Path), required=False)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option(
    "--ignore",
    type=click.Choice([*map(str, Kind)]),
    multiple=True,
    metavar="KIND",
    help="Leave out findings of this kind, such as hidden-failure. Repeatable.",
)
@click.option(
    "--runs",
    "-n",
    type=click.IntRange(1, 1000),
    default=_RUNS_SHOWN,
    show_default=True,
    help="How many of each DAG's next runs to show.",
)
@click.option("--quiet", "-q", is_flag=True, help="Print the findings, but not the DAGs.")
@click.option("--verbose", "-v", is_flag=True, help="Print the traceback of each import error.")
@options.as_json
@options.dags
@options.loading
def check(
    *,
    path: Path | None,
    strict: bool,
    ignore: tuple[str, ...],
    runs: int,
    quiet: bool,
    verbose: bool,
    as_json: bool,
    dags: Path,
    loading: options.Loading,
) -> None:
    """Load DAG files as the server would, and report what will go wrong.

    PATH is a folder or a file, by default the DAG folder. It needs no server or database. It executes the
    files' top-level code, but no task. The exit code is 1 if there are errors.
    """
    import uvloop

    from slipstream.devtools.check.report import examine
    from slipstream.devtools.target import Target
    from slipstream.server.logging_setup import set_up_logging

    if not (path := (path or dags).expanduser()).exists():
        raise SlipstreamError(f"there is no file or folder {path}")
    set_up_logging()
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # which cleans up
    data = _as_data(uvloop.run(examine(Target.of(path, dags), loading, runs)), strict, ignore)
    output.result(data)
    if not as_json:
        if not quiet:
            _print_dags(data["dags"])
        for finding in data["findings"]:
            _print_finding(finding, verbose)
        _print_summary(data)
    sys.exit(0 if data["passed"] else 1)


def _as_data(report: Report, strict: bool, ignore: Sequence[str]) -> _Json:
    data: _Json = msgspec.to_builtins(report)
    data["findings"] = [
        each for each in data["findings"] if each["kind"] not in (*ignore, *_ignored_by_comment(each))
    ]
    for each in (*data["dags"], *data["findings"]):
        each["file"] = _relative_path(each["file"])
    counts = Counter(finding["severity"] for finding in data["findings"])
    fixes = (finding["fix"] for finding in data["findings"] if finding["kind"] == "missing-provider")
    return {
        "passed": not (counts["error"] or (strict and counts["warning"])),
        "errors": counts["error"],
        "warnings": counts["warning"],
        "missing_providers": sorted(set(filter(None, map(provider_named_in, fixes)))),
        **data,
    }


def _ignored_by_comment(finding: _Json) -> list[str]:
    """The kinds of finding that an ignore comment names, on the finding's line or alone on the line above."""
    line = finding["line"] or 1
    above, own = (linecache.getline(finding["file"], number) for number in (line - 1, line))
    comments = _IGNORE_COMMENT.findall(own) + (
        _IGNORE_COMMENT.findall(above) if above.lstrip().startswith(_COMMENT_MARKS) else []
    )
    return re.findall(r"[\w-]+", " ".join(comments))


def _relative_path(path: str) -> str:
    """Makes a path relative to the working directory, as editors and CI systems expect."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def _place(item: _Json) -> str:
    return f"{item['file']}:{item['line']}" if item["line"] else str(item["file"])


def _print_dags(dags: list[_Json]) -> None:
    lines = []
    for dag in dags:
        zone = dag["timezone"]
        lines += [
            f"{dag['dag_id']}  {_place(dag)}, {counted(dag['tasks'], 'task')}",
            f"  Dialect   {dag['dialect']}: {dag['dialect_reason']}",
            f"  Schedule  {dag['schedule']}",
        ]
        for position, run in enumerate(dag["next_runs"]):
            starts, start, end, ds = formatting.tick_cells(run, zone)
            covers = f"covers {start} to {end}, " if start != end else ""
            due = " (due)" if run["is_due"] else ""
            lines.append(f"  {'' if position else 'Next runs':<9} {starts} {zone}{due}, {covers}ds {ds}")
        lines.append("")
    if lines:
        output.say(*lines)


def _print_finding(finding: _Json, verbose: bool) -> None:
    subject = ", task ".join(filter(None, [finding["dag_id"], finding["task_id"]]))
    severity = click.style(finding["severity"], fg=_COLOURS[finding["severity"]], bold=True)
    first, *more = finding["message"].splitlines() or [""]
    text = f"{subject}: {first}" if subject else first
    click.echo(f"{output.inert(_place(finding))}: {severity}: {output.inert(text)} [{finding['kind']}]")
    details = [*more, *(finding["traceback"].splitlines() if verbose and finding["traceback"] else ())]
    output.say(*(f"    {line}" for line in details), f"  {finding['fix']}", "")


def _print_summary(data: _Json) -> None:
    if len(providers := data["missing_providers"]) > 1:
        output.say(f"To add all the missing providers: slipstream providers add {' '.join(providers)}")
    found = [counted(data[f"{noun}s"], noun) for noun in ("error", "warning") if data[f"{noun}s"]]
    output.say(
        f"Checked {counted(len(data['dags']), 'DAG')} in {counted(data['files'], 'file')}: "
        f"{' and '.join(found) or 'no problems'}."
    )
