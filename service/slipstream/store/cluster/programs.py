"""Finds the system's PostgreSQL programs, and runs them as an account that they accept."""

import glob
import os
import pwd
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from slipstream.common.errors import SlipstreamError

# The leader's lock relies on idle_session_timeout, which came with this version.
OLDEST_MAJOR = 14

# Most systems keep the server's programs off PATH.
PROGRAM_FOLDERS = (
    "/usr/lib/postgresql/*/bin",
    "/usr/lib/postgresql[0-9]*/bin",
    "/usr/pgsql-*/bin",
    "/usr/libexec/postgresql[0-9]*",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
)

_INSTALL_STEPS = {
    # What the package recommends would bring in a mail server.
    "apt-get": ("apt-get update", "apt-get install -y postgresql --no-install-recommends"),
    "dnf": ("dnf install -y postgresql-server",),
    "apk": ("apk add postgresql",),
    "pacman": ("pacman -S --needed --noconfirm postgresql",),
    "brew": ("brew install postgresql@17",),
}


@dataclass(frozen=True)
class Account:
    """Who a cluster's files and processes belong to. PostgreSQL refuses to be root."""

    uid: int
    gid: int

    @classmethod
    def default(cls) -> "Account":
        if os.geteuid() != 0:
            return cls(os.geteuid(), os.getegid())
        try:
            entry = pwd.getpwnam("postgres")
        except KeyError:
            entry = pwd.getpwnam("nobody")
        return cls(entry.pw_uid, entry.pw_gid)

    def spawn(
        self,
        *command: str | Path,
        output: int | IO[bytes] = subprocess.PIPE,
        inherit: tuple[int, ...] = (),
        env: dict[str, str] | None = None,
    ) -> subprocess.Popen[bytes]:
        """Start a program in a session of its own, where the terminal's Ctrl-C does not reach it."""
        switch = self.uid != os.geteuid()
        search_paths = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
        return subprocess.Popen(
            command,
            cwd="/",
            env={**search_paths, "LC_ALL": "C", "TZ": "UTC", **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            pass_fds=inherit,
            start_new_session=True,
            user=self.uid if switch else None,
            group=self.gid if switch else None,
            extra_groups=[] if switch else None,
        )

    def can_enter(self, folder: Path) -> bool:
        if self.uid == os.geteuid():
            return os.access(folder, os.X_OK)
        return self.spawn("/bin/sh", "-c", 'cd "$0"', folder, output=subprocess.DEVNULL).wait() == 0

    @contextmanager
    def path_to(self, folder: Path) -> Iterator[tuple[Path, tuple[int, ...]]]:
        """A path by which the account's programs reach its own folder, and the descriptors to pass them.

        The folders above it may be closed to the account, as root's are. A path through an inherited
        descriptor does not pass through those, so they can stay closed.
        """
        if self.can_enter(folder):
            yield folder, ()
            return
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            if not (path := Path(f"/proc/self/fd/{descriptor}")).exists():
                raise SlipstreamError(
                    f"PostgreSQL runs as user id {self.uid}, which cannot enter {folder}. Give it access, "
                    "or run Slipstream as another user than root."
                )
            yield path, (descriptor,)
        finally:
            os.close(descriptor)

    def make_private_folder(self, folder: Path) -> None:
        folder.mkdir(mode=0o700)
        if self.uid != os.geteuid():
            os.chown(folder, self.uid, self.gid)


def installed_versions(account: Account) -> dict[int, Path]:
    """The folder of programs for each supported major version that the account can run."""
    folders = [Path(folder) for pattern in PROGRAM_FOLDERS for folder in glob.glob(pattern)]
    if on_path := shutil.which("initdb"):
        folders.append(Path(on_path).resolve().parent)
    versions = {}
    for folder in dict.fromkeys(folders):
        try:
            banner, _ = account.spawn(folder / "initdb", "--version").communicate()
        except (FileNotFoundError, PermissionError):
            continue  # Only the client is installed there, or it lies in root's own folders.
        match = re.search(rb"\(PostgreSQL\) (\d+)", banner)
        if match and int(match[1]) >= OLDEST_MAJOR:
            versions[int(match[1])] = folder
    return versions


def install_command() -> str | None:
    """The shell command that installs PostgreSQL here, if we know this system's package manager."""
    for manager, steps in _INSTALL_STEPS.items():
        if shutil.which(manager):
            sudo = "" if os.geteuid() == 0 or manager == "brew" else "sudo "
            return " && ".join(sudo + step for step in steps)
    return None


def not_installed(*, or_url: bool = True) -> SlipstreamError:
    command = install_command()
    remedy = f"Install it with `{command}`" if command else "Install it and put its initdb on PATH"
    other = ", or set SLIPSTREAM_DATABASE_URL" if or_url else ""
    return SlipstreamError(f"PostgreSQL {OLDEST_MAJOR} or later is not installed. {remedy}{other}.")
