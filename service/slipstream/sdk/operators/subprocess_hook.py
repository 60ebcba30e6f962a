"""SubprocessHook, with which users' operators run a program."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import NamedTuple

from slipstream.sdk.hooks import BaseHook


class SubprocessResult(NamedTuple):
    exit_code: int
    output: str  # the last line


class SubprocessHook(BaseHook):
    sub_process: "subprocess.Popen[bytes] | None" = None

    def run_command(
        self,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        output_encoding: str = "utf-8",
        cwd: str | None = None,
    ) -> SubprocessResult:
        """Copies its output to the log. With no `cwd` it runs in a temporary folder."""
        with tempfile.TemporaryDirectory(prefix="slipstream-") if cwd is None else nullcontext(cwd) as folder:
            process = self.sub_process = subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=folder,
                env=env,
                start_new_session=True,
            )
            assert process.stdout
            line = ""
            with process.stdout as output:
                for raw in output:
                    line = raw.decode(output_encoding, "backslashreplace").rstrip()
                    print(line, flush=True)
            return SubprocessResult(process.wait(), line)

    def send_sigterm(self) -> None:
        if self.sub_process and self.sub_process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.sub_process.pid, signal.SIGTERM)
