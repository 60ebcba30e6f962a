"""Installs PostgreSQL from the system's package manager if it is missing, or prints the command that does."""

import os
import shutil
import subprocess
import sys

from slipstream.store.cluster.programs import (
    OLDEST_MAJOR,
    Account,
    install_command,
    installed_versions,
    not_installed,
)


def can_run(command: str) -> bool:
    if not command.startswith("sudo "):
        return True
    if not shutil.which("sudo"):
        return False
    return sys.stdin.isatty() or subprocess.run(["sudo", "-n", "true"], capture_output=True).returncode == 0


def main() -> None:
    if installed_versions(Account.default()):
        return
    command = install_command()
    if command is None or not can_run(command):
        sys.exit(str(not_installed()))
    print(f"Installing PostgreSQL: {command}", flush=True)
    if subprocess.run(
        command, shell=True, env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    ).returncode:
        sys.exit(str(not_installed()))
    if not installed_versions(Account.default()):
        sys.exit(
            f"This system's PostgreSQL is older than {OLDEST_MAJOR}. "
            "Install a newer one from https://www.postgresql.org/download/."
        )


if __name__ == "__main__":
    main()
