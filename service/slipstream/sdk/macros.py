"""What templates know as `macros`."""

import json
import time
from datetime import datetime, timedelta
from importlib import import_module
from typing import Any

from slipstream.sdk.unsupported import refusal

# Loaded on first use, to keep them out of the processes that need none of them.
LIBRARIES = {"dateutil": "dateutil.relativedelta", "random": "random", "uuid": "uuid", "yaml": "yaml"}

__all__ = ["datetime", "datetime_diff_for_humans", "ds_add", "ds_format", "json", "time", "timedelta"]
__all__ += ["dateutil", "random", "uuid"]  # noqa: F822


def __getattr__(name: str) -> Any:
    if name not in LIBRARIES:
        raise AttributeError(refusal(f"macros.{name}"))
    library = import_module(name)
    return library.random if name == "random" else library


def ds_add(ds: object, days: int) -> str:
    """`ds_add("2024-03-01", -1)` is "2024-02-29"."""
    if not days:
        return str(ds)
    return (datetime.strptime(str(ds), "%Y-%m-%d") + timedelta(days=days)).date().isoformat()


def ds_format(ds: object, input_format: str, output_format: str) -> str:
    return datetime.strptime(str(ds), input_format).strftime(output_format)


def ds_format_locale(ds: object, input_format: str, output_format: str, locale: object = None) -> str:
    """`output_format` is a Babel pattern, and Babel must be installed."""
    moment = datetime.strptime(str(ds), input_format)
    return str(import_module("babel.dates").format_datetime(moment, output_format, locale=locale or "en_US"))


def datetime_diff_for_humans(dt: datetime, since: Any = None) -> str:
    import pendulum

    return pendulum.instance(dt).diff_for_humans(since)
