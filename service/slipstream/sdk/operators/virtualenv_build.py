"""Making virtual environments, with uv."""

import fcntl
import hashlib
import os
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from msgspec import Struct, json
from uv import find_uv_bin

from slipstream.sdk import pip_settings
from slipstream.sdk.exceptions import AirflowException
from slipstream.sdk.runtime.reporting import say
from slipstream.sdk.variables import Variable

_OUR_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
# The names of one variable in Airflow 2 and in Airflow 3. Changing it rebuilds all cached environments.
_CACHE_KEYS = ("PythonVirtualenvOperator.cache_key", "python_virtualenv_operator_cache_key")


class EnvironmentSpec(Struct, frozen=True, kw_only=True):
    requirements: tuple[str, ...]  # each is one or more lines of a requirements file
    serializer: str
    python_version: str
    system_site_packages: bool
    options: tuple[str, ...]
    index_urls: tuple[str, ...] | None  # the first is the default index; None leaves them to the settings


@contextmanager
def environment(spec: EnvironmentSpec, cache: str | os.PathLike[str] | None) -> Iterator[str]:
    """Build or reuse an environment, and yield the path of its interpreter."""
    if cache:
        yield str(_cached(spec, Path(cache).absolute()) / "bin" / "python")
        return
    with tempfile.TemporaryDirectory(prefix="slipstream-venv-") as folder:
        _build(spec, Path(folder))
        yield f"{folder}/bin/python"


def _cached(spec: EnvironmentSpec, cache: Path) -> Path:
    generation = [Variable.get(name, "") for name in _CACHE_KEYS]
    digest = hashlib.sha256(json.encode([spec, sys.executable, sys.version, generation])).hexdigest()
    folder = cache / f"venv-{digest[:16]}"
    complete = folder / "complete"
    cache.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if complete.exists():
            say(f"Using the environment in {folder}.")
        else:
            shutil.rmtree(folder, ignore_errors=True)  # left by an interrupted build
            _build(spec, folder)
            complete.touch()
    return folder


def _build(spec: EnvironmentSpec, folder: Path) -> None:
    say(f"Making an environment in {folder}.")
    is_ours = spec.python_version in ("", str(sys.version_info.major), _OUR_VERSION)
    python = sys.executable if is_ours else spec.python_version
    sharing = ["--system-site-packages"] if spec.system_site_packages else []
    _uv(["venv", "--quiet", "--no-project", "--python", python, *sharing, str(folder)], None)
    shares_ours = is_ours and spec.system_site_packages
    lines = list(spec.requirements)
    if spec.serializer != "pickle" and not shares_ours and not any(spec.serializer in line for line in lines):
        lines.append(f"{spec.serializer}<={version(spec.serializer)}")
    if lines:
        _install(spec, folder, "\n".join(lines))
    if shares_ours:
        # We may be in a virtual environment ourselves, whose packages are not the system's.
        additions = "".join(f"; site.addsitedir({path!a})" for path in site.getsitepackages())
        (folder / f"lib/python{_OUR_VERSION}/site-packages/slipstream.pth").write_text(
            f"import site{additions}\n"
        )


def _install(spec: EnvironmentSpec, folder: Path, requirements: str) -> None:
    options, variables = pip_settings.for_uv()
    if spec.index_urls == ():
        options.append("--no-index")
    if spec.index_urls:  # not as arguments, where other users could read their passwords
        variables["UV_DEFAULT_INDEX"], *others = spec.index_urls
        if others:
            variables["UV_INDEX"] = " ".join(others)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix="-requirements.txt") as file:
        file.write(requirements)
        file.flush()
        target = ["--python", str(folder / "bin" / "python"), "--requirement", file.name]
        own_options = [each for each in spec.options if each not in options]  # uv refuses a flag twice
        _uv(["pip", "install", *target, *dict.fromkeys(options), *own_options], variables)


def _uv(arguments: list[str], variables: dict[str, str] | None) -> None:
    ended = subprocess.run(
        [find_uv_bin(), *arguments],
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="backslashreplace",
    )
    if ended.returncode:
        raise AirflowException(f"the environment could not be made: {ended.stdout.strip()}")
    if ended.stdout:
        say(ended.stdout.rstrip())
