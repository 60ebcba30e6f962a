"""`airflow.settings`. Each value is computed when it is read."""

import json
import os
from collections.abc import Callable
from typing import Any

from slipstream.sdk import dates
from slipstream.sdk.configuration import conf, get_airflow_home
from slipstream.sdk.models.orm import Session

SASession = Session

_VALUES: dict[str, Callable[[], object]] = {
    "AIRFLOW_HOME": get_airflow_home,
    "DAGS_FOLDER": lambda: os.path.expanduser(conf.get("core", "dags_folder")),
    "PLUGINS_FOLDER": lambda: os.path.expanduser(conf.get("core", "plugins_folder")),
    "TIMEZONE": lambda: dates.pendulum_zone(dates.default_zone()),
}

__all__ = ["SASession", "Session", "conf", "json", *_VALUES]


def __getattr__(name: str) -> Any:
    if name not in _VALUES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _VALUES[name]()
