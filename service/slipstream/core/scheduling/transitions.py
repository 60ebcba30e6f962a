"""The table of every legal change of state, for task instances and for runs.

The functions beside this module decide which move to make, and each checks its choice against the table:

- `run.py` and `engine.py`, for what the scheduler does;
- `outcomes.py`, for the end of an attempt, which includes whether to retry;
- `clearing.py` and `run_endings.py`, for a clear, a mark, a cancel, a timeout and `fail_fast`.

The store writes what they return, provided that the rows have not changed meanwhile. A few moves leave
nothing to decide, and are one fenced write: a worker's claim, the end of `restarting`, and the resizing of a
map. The chaos test checks the event log against these tables, and docs/architecture.md has diagrams of them.
"""

from collections.abc import Collection
from enum import StrEnum
from typing import Generic, NamedTuple, TypeVar

from slipstream.core.states import ENDED, FINISHED, RunState, TaskState

State = TypeVar("State", TaskState | None, RunState)


class Cause(StrEnum):
    SCHEDULER = "scheduler"
    CLAIM = "claim"  # a worker takes a queued attempt
    OUTCOME = "outcome"  # an attempt has ended, or is lost
    TIMEOUT = "timeout"  # the run's `dagrun_timeout`; a task's own timeouts are outcomes
    FAIL_FAST = "fail_fast"
    PERSON = "person"  # a clear, a mark or a cancel, which a task may also ask for


class Transition(NamedTuple, Generic[State]):
    """Each of the `sources` may become each of the `targets`."""

    cause: Cause
    sources: Collection[State]
    targets: Collection[State]
    when: str


T, R = TaskState, RunState
ANY = frozenset({None, *TaskState})
UNFINISHED = ANY - FINISHED
WAITING = frozenset({T.UP_FOR_RETRY, T.UP_FOR_RESCHEDULE, T.DEFERRED})
# A deferred instance has an attempt while its trigger runs.
_EXECUTING = (T.RUNNING, T.DEFERRED)

TASK_TRANSITIONS: tuple[Transition[TaskState | None], ...] = (
    Transition(Cause.SCHEDULER, [None], [T.SCHEDULED], "its trigger rule is met"),
    Transition(Cause.SCHEDULER, [None], [T.SKIPPED, T.UPSTREAM_FAILED], "its rule cannot be met"),
    Transition(Cause.SCHEDULER, [None], [T.SUCCESS], "it has nothing to execute"),
    Transition(Cause.SCHEDULER, [None], [T.FAILED], "it maps over too many values"),
    Transition(Cause.SCHEDULER, [T.SCHEDULED], [T.RUNNING], "it gets a local slot"),
    Transition(Cause.SCHEDULER, [T.SCHEDULED], [T.QUEUED], "it gets a remote slot"),
    Transition(Cause.SCHEDULER, [T.SCHEDULED], [None], "its run is read again"),
    Transition(Cause.SCHEDULER, WAITING, [None], "its wait is over"),
    Transition(Cause.SCHEDULER, ANY, [T.REMOVED], "its map has become shorter"),
    Transition(Cause.SCHEDULER, [T.REMOVED], [None], "its map has become longer"),
    Transition(Cause.SCHEDULER, [T.REMOVED], FINISHED, "the map of a finished task has become longer"),
    Transition(Cause.CLAIM, [T.QUEUED], [T.RUNNING], "a worker takes it"),
    Transition(Cause.OUTCOME, _EXECUTING, [T.SUCCESS, T.SKIPPED], "it returns or skips"),
    Transition(Cause.OUTCOME, _EXECUTING, [T.DEFERRED, T.UP_FOR_RESCHEDULE], "it waits"),
    Transition(Cause.OUTCOME, (T.QUEUED, *_EXECUTING), [T.UP_FOR_RETRY], "it fails with tries left"),
    Transition(Cause.OUTCOME, (T.QUEUED, *_EXECUTING), [T.FAILED], "it fails for good"),
    Transition(Cause.OUTCOME, [T.RESTARTING], [None], "its processes are gone"),
    Transition(Cause.TIMEOUT, UNFINISHED, [T.SKIPPED], "its run times out"),
    Transition(Cause.FAIL_FAST, UNFINISHED, [T.FAILED, T.SKIPPED], "another task fails"),
    Transition(Cause.PERSON, ANY, [None], "clear"),
    Transition(Cause.PERSON, ANY, [T.RESTARTING], "clear during an attempt"),
    Transition(Cause.PERSON, ANY, [T.REMOVED], "clear onto code without it"),
    Transition(Cause.PERSON, ANY, [T.SUCCESS], "mark"),
    Transition(Cause.PERSON, ANY, [T.FAILED, T.SKIPPED], "mark or cancel"),
)

RUN_TRANSITIONS: tuple[Transition[RunState], ...] = (
    Transition(Cause.SCHEDULER, [R.QUEUED], [R.RUNNING], "it is admitted"),
    Transition(Cause.SCHEDULER, [R.RUNNING], [R.QUEUED], "it makes way for a run that it depends on"),
    Transition(Cause.SCHEDULER, [R.RUNNING], ENDED, "its last task has finished"),
    Transition(Cause.TIMEOUT, [R.RUNNING], [R.FAILED], "dagrun_timeout"),
    Transition(Cause.PERSON, [R.QUEUED, R.RUNNING, R.SUCCESS], [R.FAILED], "mark or cancel"),
    Transition(Cause.PERSON, [R.QUEUED, R.RUNNING, R.FAILED], [R.SUCCESS], "mark"),
    Transition(Cause.PERSON, ENDED, [R.QUEUED], "clear or mark"),
)


class IllegalMoveError(ValueError):
    """A move that the table does not list. It means a bug, and the move is not stored."""


def _moves(table: Collection[Transition[State]]) -> frozenset[tuple[Cause, State, State]]:
    return frozenset((row.cause, was, state) for row in table for was in row.sources for state in row.targets)


TASK_MOVES, RUN_MOVES = _moves(TASK_TRANSITIONS), _moves(RUN_TRANSITIONS)


def check_task_move(cause: Cause, was: str | None, state: TaskState | None) -> None:
    if (cause, was, state) not in TASK_MOVES:
        raise IllegalMoveError(f"no {cause} moves a task instance from {was} to {state}")


def check_run_move(cause: Cause, was: str, state: RunState) -> None:
    if (cause, was, state) not in RUN_MOVES:
        raise IllegalMoveError(f"no {cause} moves a run from {was} to {state}")
