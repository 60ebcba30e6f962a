"""File system lookups that the server and task processes must do in the same way."""

import os
from glob import iglob
from pathlib import Path


def matches_a_file(pattern: str, *, recursive: bool) -> bool:
    """Whether the glob pattern matches a file, or a folder with a file somewhere in it."""
    paths = iglob(pattern, recursive=recursive)
    return any(os.path.isfile(path) or any(files for _, _, files in os.walk(path)) for path in paths)


def plugins_folder(given: Path | None, dags: Path) -> Path:
    """The absolute path of the plugins folder, which need not exist yet."""
    beside = Path(os.path.abspath(dags.expanduser())).parent / "plugins"
    chosen = given or (beside if beside.is_dir() else in_airflow_home("plugins") or beside)
    return Path(os.path.abspath(chosen.expanduser()))


def in_airflow_home(name: str) -> Path | None:
    home = os.environ.get("AIRFLOW_HOME")
    return path if home and os.path.exists(path := Path(home, name).expanduser()) else None
