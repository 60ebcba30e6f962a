"""Decides when two parses of a DAG count as the same version."""

import hashlib

import msgspec
from msgspec.structs import replace

from slipstream.core.dag.spec import DagSpec
from slipstream.protocol.jobs import Program

MOVING_START = (
    "start_date changes each time the file is executed. No run is made for a time before it, so runs "
    "may be skipped or never come. Use a fixed date."
)


def fingerprint(spec: DagSpec, program: Program) -> str:
    """Hashes a DAG's source and structure.

    Tasks' dates and docs are left out, because they may contain the time of parsing, which must not make a
    new version. So are the program's hints, such as whether the file is cacheable.
    """
    tasks = [replace(task, start_date=None, end_date=None, doc_md=None) for task in spec.tasks]
    identity = (
        program.file,
        program.sources,
        spec.run_timeout,
        spec.callbacks,
        spec.fail_fast,
        tasks,
        spec.reuse_process,
    )
    return hashlib.sha256(msgspec.json.encode(identity, order="sorted")).hexdigest()
