"""A line that shows how far a long job is."""

import shutil
import sys
import time

import click

from slipstream.cli.support import formatting, output

_BAR_WIDTH = 20
_SECONDS_BETWEEN_LINES = 10
_SECONDS_BEFORE_ESTIMATING = 1
_ERASE_LINE = "\r\x1b[K"


class EtaEstimator:
    """Estimates the time left from the progress that it has observed. Time spent blocked does not count."""

    def __init__(self) -> None:
        self._last: tuple[float, int] | None = None
        self._seconds, self._done = 0.0, 0
        self._seconds_at_last_step = 0.0

    def observe(self, now: float, done: int) -> None:
        if self._last:
            self._seconds += now - self._last[0]
            self._done += done - self._last[1]
            if done != self._last[1]:
                self._seconds_at_last_step = self._seconds
        self._last = now, done

    def pause(self) -> None:
        self._last = None

    def seconds_for(self, remaining: int) -> float | None:
        if self._done <= 0 or self._seconds < _SECONDS_BEFORE_ESTIMATING:
            return None
        # It counts down between steps, and grows again once the next step is overdue.
        per_step = self._seconds_at_last_step / self._done
        return max(
            remaining * per_step - (self._seconds - self._seconds_at_last_step),
            remaining * self._seconds / (self._done + 1),
        )


class Progress:
    """Shows a bar on a terminal.

    Elsewhere it prints a line now and then, and whenever the work is blocked or resumes.
    """

    def __init__(self, *, steps_are_alike: bool = True) -> None:
        self._on_terminal, self._estimator, self._estimates = (
            sys.stderr.isatty(),
            EtaEstimator(),
            steps_are_alike,
        )
        self._printed_at, self._printed_line, self._printed_blocker = -float("inf"), "", ""

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._erase()

    def print_line(self, line: str, *, is_routine: bool) -> None:
        """Prints a permanent line above the bar. Routine lines are printed only on a terminal."""
        if self._on_terminal or not is_routine:
            self._erase()
            output.note(line)

    def _erase(self) -> None:
        if self._on_terminal:
            click.echo(_ERASE_LINE, err=True, nl=False)

    def show(self, done: int, total: int, details: list[str], *, blocker: str = "") -> None:
        now = time.monotonic()
        if blocker:
            self._estimator.pause()
            details = [*details, blocker]
        elif self._estimates:
            self._estimator.observe(now, done)
            if left := self._estimator.seconds_for(total - done):
                details = [*details, f"about {formatting.duration(max(1, round(left)))} left"]
        line = output.inert(", ".join([f"{done:,}/{total:,} done", *details]))
        if self._on_terminal:
            bar = ("#" * (_BAR_WIDTH * done // max(total, 1))).ljust(_BAR_WIDTH, "-")
            room = shutil.get_terminal_size().columns - 1  # a line that wraps cannot be redrawn
            fitted = f"[{bar}] {line}" if len(line) + _BAR_WIDTH + 3 <= room else line[:room]
            click.echo(_ERASE_LINE + fitted, err=True, nl=False)
        elif blocker != self._printed_blocker or (
            line != self._printed_line and now - self._printed_at >= _SECONDS_BETWEEN_LINES
        ):
            output.note(line)
            self._printed_at, self._printed_line, self._printed_blocker = now, line, blocker
