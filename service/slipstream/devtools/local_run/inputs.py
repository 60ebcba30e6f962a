"""What a local run is asked to do, and where it reports."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from slipstream.cli.support.options import Loading
from slipstream.protocol.local_runs import Request

if TYPE_CHECKING:
    from slipstream.devtools.local_run.caller_connection import Host


class LocalRun(NamedTuple):
    request: Request
    loading: Loading
    dags: Path | None  # the DAG folder, if one was named
    parallelism: int
    retry_delay: float
    say: Callable[[str], None]
    host: "Host | None" = None
