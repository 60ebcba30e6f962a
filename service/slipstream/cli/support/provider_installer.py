"""Changing which providers Slipstream's own Python environment holds, with uv."""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

from uv import find_uv_bin

from slipstream.cli.support import output
from slipstream.common import providers
from slipstream.common.errors import SlipstreamError, did_you_mean
from slipstream.common.providers import SOURCE_DRIVERS, TESTED, Request, package_of
from slipstream.sdk import pip_settings


class _UvError(SlipstreamError):
    def __init__(self, said: str) -> None:
        super().__init__("the packages could not be changed, for the reason above")
        self.said = said


def installed() -> dict[str, str]:
    """The version of each provider."""
    found = {
        providers.name_of(package.name): package.version
        for package in reversed([*metadata.distributions()])  # the first on the path is the one in use
        if _normal(package.name or "").startswith(providers.PREFIX)
    }
    return {name: found[name] for name in sorted(found) if name != providers.BUILT_IN}


def add(requests: Sequence[Request], latest: bool) -> None:
    _check_writable()
    before = installed()
    named = {request.name for request in requests}
    # uv favours what is listed first. Installed packages are listed too, so that the change does not break
    # them.
    wanted = [request.requirement(latest) for request in requests]
    wanted += [*_declared_by("slipstream"), *map(package_of, before)]
    # A version that the user chose may need newer companions than the tested ones.
    free = latest or any(request.version for request in requests)
    pins = [] if free else [f"{package_of(name)}=={TESTED[name]}" for name in TESTED.keys() - before.keys()]
    upgrades = [f"--upgrade-package={package_of(name)}" for name in named if latest]
    left_out = [*providers.REPLACED, *(driver.package for driver in SOURCE_DRIVERS.values())]

    libraries = providers.libraries_for({*before, *named})
    try:
        _install([*wanted, *sorted(libraries)], pins, left_out, upgrades)
    except _UvError as error:
        for name in sorted(named - TESTED.keys()):
            if f"{package_of(name)} was not found in the" in error.said:
                raise SlipstreamError(
                    f"there is no provider {name}: the package index has no {package_of(name)}"
                    + did_you_mean(name, [*TESTED, *providers.SHORT_NAMES])
                ) from None
        raise
    # Only now is it known which other providers were installed as dependencies.
    present = installed()
    if more := providers.libraries_for(present) - libraries:
        _install([*wanted, *sorted(libraries | more)], pins, left_out)
    for name in SOURCE_DRIVERS.keys() & (named | present.keys() - before.keys()):
        driver = SOURCE_DRIVERS[name]
        try:
            _install([f"{driver.package}>={driver.oldest}"], flags=["-qq"])  # no build log
        except _UvError:
            output.note(f"Warning: {name}'s default driver, {driver.package}, was not built.", driver.advice)
    for request in requests:
        _check_extras(request)


def _check_extras(request: Request) -> None:
    """uv goes on without an extra that a package lacks, and only the installed package lists them."""
    offered = [*map(_normal, metadata.metadata(package_of(request.name)).get_all("Provides-Extra") or ())]
    for extra in request.extras:
        if _normal(extra) not in offered:
            advice = did_you_mean(extra, offered) or f"; it has {', '.join(offered) or 'none'}"
            raise SlipstreamError(f"{request.name} was added, but it has no extra {extra!r}{advice}")


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name.lower())


def remove(names: Sequence[str]) -> None:
    present = installed()
    for name in names:
        if name not in present:
            raise SlipstreamError(f"the provider {name} is not installed{did_you_mean(name, present)}")
        if users := [other for other in present if other not in names and _needs(other, name)]:
            raise SlipstreamError(f"{name} is needed by {', '.join(users)}; remove them together, or keep it")
    _check_writable()
    _uv("uninstall", [package_of(name) for name in names], dict(os.environ))


def _needs(provider: str, other: str) -> bool:
    packages = (re.split(r"[^-\w.]", line)[0] for line in _declared_by(package_of(provider)))
    return package_of(other) in packages


def _declared_by(package: str) -> list[str]:
    return [line for line in metadata.requires(package) or () if not re.search(r"\bextra\s*==", line)]


def _check_writable() -> None:
    folder = sysconfig.get_path("purelib")
    if not os.access(folder, os.W_OK):
        raise SlipstreamError(
            f"Slipstream's Python environment, {folder}, is read-only for this user. Run the command as its "
            'owner. For a container, build the image with --build-arg PROVIDERS="NAME ..."'
        )


def _install(
    requirements: Iterable[str],
    pins: Iterable[str] = (),
    left_out: Iterable[str] = (),
    flags: Iterable[str] = (),
) -> None:
    index_flags, environment = pip_settings.for_uv()
    arguments = ["--compile-bytecode", *index_flags, *flags]
    with tempfile.TemporaryDirectory(prefix="slipstream-providers-") as folder:
        for kind, lines in {"requirements": requirements, "constraints": pins, "excludes": left_out}.items():
            if text := "\n".join(lines):
                Path(folder, f"{kind}.txt").write_text(text)
                arguments.append(f"--{kind}={folder}/{kind}.txt")
        _uv("install", arguments, environment)


def _uv(action: str, arguments: list[str], environment: dict[str, str]) -> None:
    said = []
    with subprocess.Popen(
        [find_uv_bin(), "pip", action, "--color=never", f"--python={sys.executable}", *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="backslashreplace",
    ) as process:
        for line in process.stdout or ():
            output.note(line.rstrip())
            said += line.split()  # uv wraps its sentences
    if process.returncode:
        raise _UvError(" ".join(said))
