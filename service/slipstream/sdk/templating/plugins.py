"""The macros of AirflowPlugin classes, which templates know as `macros.<plugin>.<macro>`."""

import os
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

from slipstream.sdk.basics import AirflowPlugin


def macros_of(name: str) -> SimpleNamespace | None:
    """Imports the files of the plugins folder that mention AirflowPlugin, until it finds the one."""
    folder = os.environ.get("AIRFLOW__CORE__PLUGINS_FOLDER")
    if not folder:
        return None
    for path in sorted(Path(folder).rglob("*.py")):
        parts = path.relative_to(folder).with_suffix("").parts
        if not any("." in part for part in parts) and b"AirflowPlugin" in path.read_bytes():
            for kind in vars(import_module(".".join(parts).removesuffix(".__init__"))).values():
                if isinstance(kind, type) and issubclass(kind, AirflowPlugin) and kind.name == name:
                    return SimpleNamespace(**{macro.__name__: macro for macro in getattr(kind, "macros", ())})
    return None
