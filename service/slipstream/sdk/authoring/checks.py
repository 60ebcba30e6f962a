"""Validates DAG and task arguments in constructors, and again after parsing since they can be reassigned."""

import re
from collections.abc import Iterable, Sequence
from datetime import timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Any, TypeVar

from slipstream.common import limits
from slipstream.core.states import TriggerRule, WeightRule
from slipstream.sdk.basics import listed
from slipstream.sdk.unsupported import UnsupportedError

if TYPE_CHECKING:
    from slipstream.sdk.authoring.dag import DAG
    from slipstream.sdk.authoring.operator import BaseOperator

MAX_INTEGER = 2**31 - 1
MAX_DURATION = timedelta(days=36_500)

TASK_CALLBACKS = ("execute", "success", "failure", "retry", "skipped")
TASK_CALLBACK_NAMES = tuple(f"on_{kind}_callback" for kind in TASK_CALLBACKS)
_ID = re.compile(r"\.*[\w-][\w.-]*")
_ZERO = timedelta()
_Rule = TypeVar("_Rule", bound=StrEnum)


def identifier(value: object, name: str, longest: int = limits.ID_LENGTH) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {value!r:.100}")
    if len(value) > longest:
        raise ValueError(f"{name} {value[:40]!r}... is longer than {longest} characters")
    if not _ID.fullmatch(value):
        raise ValueError(f"{name} {value!r} must consist of letters, digits, dashes, dots and underscores")
    return str.__str__(value)  # the text itself, if it is a member of an enum


def validate_key(k: str, max_length: int = limits.ID_LENGTH) -> None:
    identifier(k, "the key", max_length)


def suggestion(given: object, known: Iterable[str]) -> str:
    """A "did you mean" hint.

    Its cutoff is lower than the server's because argument names are short: `retry` must suggest `retries`.
    """
    from slipstream.common.errors import did_you_mean

    return did_you_mean(str(given), sorted(map(str, known)), cutoff=0.6)


def _count(value: Any, name: str, least: int = 0) -> int:
    try:
        number = int(value)  # often a string, read from the environment
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"{name} must be a whole number, not {value!r:.100}") from None
    if not least <= number <= MAX_INTEGER:
        raise ValueError(f"{name} must be from {least} to {MAX_INTEGER}, not {number}")
    return number


def _duration(value: object, name: str) -> timedelta:
    if not isinstance(value, timedelta):
        if not isinstance(value, int | float):
            raise TypeError(f"{name} must be a timedelta, not {value!r:.100}")
        value = timedelta(seconds=value)
    if not _ZERO <= value <= MAX_DURATION:
        raise ValueError(f"{name} must be from zero to 100 years, not {value}")
    return value


def _rule(kind: type[_Rule], value: Any, name: str) -> _Rule:
    if isinstance(value, str) and value.islower() and value.upper() in kind.__members__:
        return kind[value.upper()]  # looked up by member name, which also covers the older spellings
    raise ValueError(f"{name} {value!r:.100} is not one of {', '.join(kind)}{suggestion(value, kind)}")


def check_task(task: "BaseOperator") -> None:
    """Bring a task's arguments to their proper types, or say which one is wrong."""
    # Values that are plainly right are passed over, as each call is slow under the parse's profiler.
    if type(task.retries) is not int or not 0 <= task.retries <= MAX_INTEGER:
        task.retries = _count(task.retries or 0, "retries")
    if type(task.retry_delay) is not timedelta or not _ZERO <= task.retry_delay <= MAX_DURATION:
        task.retry_delay = _duration(task.retry_delay, "retry_delay")
    if type(task.trigger_rule) is not TriggerRule:
        task.trigger_rule = _rule(TriggerRule, task.trigger_rule, "trigger_rule")
    if type(task.weight_rule) is not WeightRule:
        task.weight_rule = _rule(WeightRule, task.weight_rule, "weight_rule")
    if type(task.priority_weight) is not int or task.priority_weight != 1:
        task.priority_weight = _count(task.priority_weight, "priority_weight", -MAX_INTEGER)
    if type(task.pool_slots) is not int or task.pool_slots != 1:
        task.pool_slots = _count(task.pool_slots, "pool_slots", 1)
    for name, value, convert in (
        ("max_retry_delay", task.max_retry_delay, _duration),
        ("execution_timeout", task.execution_timeout, _duration),
        ("max_active_tis_per_dag", task.max_active_tis_per_dag, _count),
        ("max_active_tis_per_dagrun", task.max_active_tis_per_dagrun, _count),
    ):
        if value is not None:
            setattr(task, name, convert(value, name))
    factor = task.retry_exponential_backoff
    if factor and not (isinstance(factor, int | float) and 1 <= factor <= MAX_INTEGER):
        raise ValueError(f"retry_exponential_backoff must be True or a factor of at least 1, not {factor!r}")
    if task.sla is not None:
        task.sla = _duration(task.sla, "sla")
    if task.run_as_user:
        raise UnsupportedError("run_as_user")


def check_flow(task: "BaseOperator") -> None:
    """Check a task's setup and teardown flags, and its trigger rule, against the finished DAG."""
    rule = task.trigger_rule
    if task.is_setup and task.is_teardown:
        raise ValueError("a task cannot be both a setup and a teardown")
    if task.on_failure_fail_dagrun and not task.is_teardown:
        raise ValueError("only a teardown can have on_failure_fail_dagrun")
    if rule == TriggerRule.ALL_SUCCESS:
        return
    if task.dag.fail_fast and rule != TriggerRule.ALL_DONE_SETUP_SUCCESS:
        raise ValueError(f"with fail_fast or fail_stop the trigger rule must be all_success, not {rule}")
    if not task.is_teardown and any(up.is_setup for up in task.upstream_list):
        raise ValueError(f"a task that follows a setup needs the trigger rule all_success, not {rule}")


def _rate_limit(value: object) -> tuple[int, timedelta]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"run_rate_limit must be a pair like (10, timedelta(minutes=1)), not {value!r:.100}")
    starts = _count(value[0], "the number of runs in run_rate_limit", 1)
    if not (period := _duration(value[1], "the period of run_rate_limit")):
        raise ValueError("the period of run_rate_limit must be longer than zero")
    return starts, period


def check_dag(dag: "DAG") -> None:
    for name in ("max_active_tasks", "max_active_runs", "max_consecutive_failed_dag_runs"):
        setattr(dag, name, _count(getattr(dag, name), name))
    if dag.max_active_runs_per_key is not None:
        dag.max_active_runs_per_key = _count(dag.max_active_runs_per_key, "max_active_runs_per_key", 1)
    if dag.run_rate_limit is not None:
        dag.run_rate_limit = _rate_limit(dag.run_rate_limit)
    if dag.dagrun_timeout is not None:
        dag.dagrun_timeout = _duration(dag.dagrun_timeout, "dagrun_timeout")
    for tag in dag.tags:
        if not isinstance(tag, str) or len(tag) > limits.TAG_LENGTH:
            raise ValueError(f"a tag is a string of at most {limits.TAG_LENGTH} characters, not {tag!r:.120}")


def check_edges(count: int) -> None:
    if count > limits.EDGES:
        raise ValueError(
            f"the DAG has {count:,} dependencies, and the limit is {limits.EDGES:,}; where many tasks "
            "wait for many others, put one EmptyOperator between them"
        )


def check_skips(tasks: Sequence["BaseOperator"]) -> None:
    """Enforce the limit on the tasks downstream of short circuits.

    The scheduler links each short circuit to all of its descendants. `tasks` lists upstream before
    downstream.
    """
    skipping = {task.task_id for task in tasks if getattr(task, "_sdk_may_skip", None) == "descendants"}
    if len(skipping) * len(tasks) <= limits.SKIPS:
        return
    count, below = 0, dict[str, int]()  # sets of tasks, as bits
    for position, task in enumerate(reversed(tasks)):
        own = below.pop(task.task_id, 0)
        count += own.bit_count() if task.task_id in skipping else 0
        for name in task.upstream_task_ids:
            below[name] = below.get(name, 0) | own | 1 << position
    if count > limits.SKIPS:
        raise ValueError(
            f"the DAG's short circuits have {count:,} tasks below them in all, and the limit is "
            f"{limits.SKIPS:,}; give them ignore_downstream_trigger_rules=False, or split the DAG"
        )


def uncallable_callbacks(holder: object) -> list[str]:
    """The callback attributes that hold something uncallable.

    The usual cause is `on_failure_callback=alert()`. Airflow loads such a DAG, and so do we.
    """
    return [
        name for name in TASK_CALLBACK_NAMES if not all(map(callable, listed(getattr(holder, name, None))))
    ]
