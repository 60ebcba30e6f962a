"""Every setting is a flag and a SLIPSTREAM_* variable."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])
FOLDER = click.Path(file_okay=False, path_type=Path)


def setting(flag: str, *also: str, **details: Any) -> Callable[[F], F]:
    """`also` names further variables that set it, such as Airflow's."""
    variable = "SLIPSTREAM_" + flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    details.setdefault("show_default", True)
    return click.option(flag, envvar=[variable, *also], show_envvar=True, **details)


home = setting("--home", type=FOLDER, default="~/.slipstream", help="Where logs and other state are kept.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, and ask nothing.")
