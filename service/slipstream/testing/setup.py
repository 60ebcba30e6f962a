"""Sets up a process as `import airflow` would: the import hook, and the DAG and plugins folders."""

import os
import sys
from pathlib import Path

from slipstream import compat
from slipstream.common import airflow_config
from slipstream.common.disk import plugins_folder


def stand_in_for_airflow() -> None:
    compat.install()
    make_importable(dags_folder())


def dags_folder() -> Path:
    """Where Airflow's settings put it, and otherwise `dags` here."""
    home = Path(os.environ.get("AIRFLOW_HOME") or ".").expanduser()
    return _configured("SLIPSTREAM_DAGS", "dags_folder") or (home / "dags").absolute()


def make_importable(dags: Path) -> None:
    """Add the DAG and plugins folders to the end of `sys.path`, as Airflow does."""
    for folder in (dags, plugins_folder(_configured("SLIPSTREAM_PLUGINS", "plugins_folder"), dags)):
        if folder.is_dir() and str(folder) not in sys.path:
            sys.path.append(str(folder))


def _configured(own_variable: str, key: str) -> Path | None:
    named = os.environ.get(own_variable) or os.environ.get(airflow_config.variable_name("core", key))
    return Path(os.path.abspath(os.path.expanduser(named))) if named else None
