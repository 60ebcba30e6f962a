"""The settings that a server was started with."""

import sys
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import Literal

from msgspec import Struct

from slipstream.core.dag.dialects import Dialect
from slipstream.core.slot_groups import ExecutorName

# The name of the plugins folder within a snapshot of the code. It cannot clash, because snapshots leave out
# hidden folders.
PLUGINS = ".plugins"
TEST_MODE_VARIABLE = "AIRFLOW_TEST_MODE"  # "True" for the context's `test_mode`
PRELOAD_VARIABLE = "SLIPSTREAM_PRELOAD"  # modules, with commas between
START_METHOD_VARIABLE = "SLIPSTREAM_START_METHOD"
# More folders that the files of a local run import from.
IMPORT_PATH_VARIABLE = "SLIPSTREAM_TRIAL_IMPORT_PATH"


def start_method(chosen: str) -> str:
    """How task processes are started. The default is to fork only on Linux.

    On macOS the system's libraries, such as those for DNS and proxies, abort in a forked child.
    """
    return chosen or ("fork" if sys.platform == "linux" else "spawn")


class Remote(Struct, frozen=True, kw_only=True):
    """The settings of the executors that run tasks on other hosts."""

    lease_seconds: float = 60
    server_url: str = ""  # at which Pods reach the server
    worker_token: str | None = None
    broker_url: str | None = None
    pod_template: Path | None = None
    max_pods: int = 64
    environment: dict[str, str] = {}  # the server's variables that tasks on workers also get
    secrets: tuple[str, ...] = ()  # the secrets in `environment`


class Settings(Struct, frozen=True, kw_only=True):
    dags: Path
    home: Path
    parallelism: int
    executors: tuple[ExecutorName, ...] = ("local",)  # the first is the default
    remote: Remote = Remote()
    plugins: Path | None = None
    base_url: str = ""  # at which people reach the server
    trusted_proxies: tuple[IPv4Network | IPv6Network, ...] = ()
    cors_origins: frozenset[str] = frozenset()
    ignore_syntax: Literal["regexp", "glob"] | None = None  # None: detected for each .airflowignore
    dialect: Dialect | None = None
    use_job_schedule: bool = True
    catchup_by_default: bool | None = None  # None: the dialect decides
    create_cron_data_intervals: bool | None = None
    parse_seconds: float = 30
    grace_seconds: float = 5
    keep_runs_days: int | None = None  # None: for ever
    keep_logs_days: int | None = None
    keep_events_days: int | None = None
