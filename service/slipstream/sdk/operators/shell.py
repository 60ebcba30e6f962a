"""Starting bash and relaying its output. Loaded only for DAGs that run commands."""

import codecs
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress

from slipstream.common import limits
from slipstream.sdk.runtime.interruptions import unstoppable
from slipstream.sdk.runtime.reporting import say

# These are looked up on import, so that a fork server does it once for all its tasks.
_BASH = shutil.which("bash") or "bash"
_TEMP = tempfile.gettempdir()

_MAX_INLINE_BYTES = 100_000  # Linux refuses an argument of over 128 KiB
_DEADLINE_CHECK_MS = 100
_STOP_SECONDS = 3.0  # how long output is awaited from a command that was told to stop


class _Output:
    """Copies output to the log, and keeps only its last line."""

    def __init__(self, encoding: str) -> None:
        self._decoder = codecs.getincrementaldecoder(encoding)("backslashreplace")
        self._pieces: list[str] = []
        self._length = 0
        self._line_ended = True

    def add(self, data: bytes) -> None:
        """Empty data marks the end."""
        text = self._decoder.decode(data, final=not data)
        if not text:
            return
        sys.stdout.write(text)
        sys.stdout.flush()
        start = text.rfind("\n", 0, -1) + 1
        if start or self._line_ended:
            self._pieces, self._length = [], 0
        self._line_ended = text.endswith("\n")
        self._length += len(text) - start
        if self._length <= limits.XCOM_BYTES:
            self._pieces.append(text[start:])

    def finish(self) -> str | None:
        self.add(b"")
        if not self._line_ended:
            print()
        return "".join(self._pieces).rstrip() if self._length <= limits.XCOM_BYTES else None


def run(
    command: str, *, as_script: bool, env: Mapping[str, str] | None, cwd: str | None, encoding: str
) -> tuple[int, str | None]:
    """The exit code, and the last line of output unless it is too long to keep."""
    if not isinstance(command, str):
        raise TypeError(f"bash_command must be a string, not {command!r:.100}")
    say(f"Running command: {command}")
    output = _Output(encoding)
    with ExitStack() as cleanup:
        arguments = [_BASH, "-c", command]
        if as_script or len(os.fsencode(command)) > _MAX_INLINE_BYTES:
            script = cleanup.enter_context(tempfile.NamedTemporaryFile(suffix=".sh", dir=_TEMP))
            script.write(os.fsencode(command))
            script.flush()
            arguments = [_BASH, script.name]
        if cwd is None:
            cwd = os.path.join(_TEMP, f"slipstream-{os.urandom(8).hex()}")
            os.mkdir(cwd, 0o700)
            cleanup.callback(_remove, cwd)
        reader, writer = os.pipe()
        cleanup.callback(os.close, reader)
        bash = None
        try:
            # If SIGTERM were handled before `bash` is set, the new process would be left running.
            with unstoppable(), open(writer, "wb", buffering=0) as pipe:
                # In a session of its own, so that the command can be signalled together with its children.
                bash = subprocess.Popen(
                    arguments, stdout=pipe, stderr=pipe, env=env, cwd=cwd, start_new_session=True
                )
            _relay(reader, output, deadline=None)
            return bash.wait(), output.finish()
        except BaseException:
            if bash:
                with suppress(ProcessLookupError):
                    os.killpg(bash.pid, signal.SIGTERM)
                    os.killpg(bash.pid, signal.SIGCONT)
                _relay(reader, output, deadline=time.monotonic() + _STOP_SECONDS)
            raise


def describe_exit_code(code: int) -> str:
    names = {number.value: number.name for number in signal.Signals}
    if code < 0:
        return f"Bash command failed: it was ended by {names.get(-code, f'signal {-code}')}"
    meaning = f", which is how a shell reports {names[code - 128]}" if code - 128 in names else ""
    return f"Bash command failed with exit code {code}{meaning}"


def _relay(reader: int, output: _Output, deadline: float | None) -> None:
    """Copy output until every process has closed the pipe, as a child that outlives bash is still working."""
    poller = select.poll()
    poller.register(reader, select.POLLIN)
    while deadline is None or time.monotonic() < deadline:
        if poller.poll(_DEADLINE_CHECK_MS):
            data = os.read(reader, 65_536)
            if not data:
                return
            output.add(data)


def _remove(folder: str) -> None:
    try:
        os.rmdir(folder)  # it is nearly always empty, and this is far cheaper
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)
