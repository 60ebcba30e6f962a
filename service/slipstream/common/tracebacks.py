"""Filters a traceback for a user who may read only the DAG file."""

import re

# A frame's heading, as Python or its fault handler writes it, also inside an exception group.
_FRAME = re.compile(r'(?P<indent>[ |]+)File "(?P<path>.*)", line \d+((?P<dumped> in \S+)|, in \S+)?')
_START = "Traceback (most recent call last):"


def with_lines_only_of(path: str, traceback: str) -> str:
    """Keep each frame's file and line number, and the source lines only of the file at `path`.

    All else is left out, since it may quote another file: messages do, as when a YAML file is malformed, and
    so do the warnings in a process's output.
    """
    kept, source_indent = [], None
    for line in traceback.split("\n"):
        if frame := _FRAME.fullmatch(line):
            has_own_source = frame["path"] == path and not frame["dumped"]  # the fault handler shows none
            source_indent = f"{frame['indent']}  " if has_own_source else None
        elif not (source_indent and line.startswith(source_indent)):
            source_indent = None
        if frame or source_indent or line == _START:
            kept.append(line)
    return "\n".join(kept)
