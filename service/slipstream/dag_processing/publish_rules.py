"""The rules for accepting a parsed DAG, which the scheduler and `slipstream check` share."""

from collections.abc import Iterable

from slipstream.core.dag.dag import schedule_of
from slipstream.core.dag.dialects import Choice, Dialect
from slipstream.core.dag.spec import DagSpec
from slipstream.core.timetables.schedules import Never
from slipstream.protocol.jobs import Problem


def versions_shown(specs: Iterable[DagSpec]) -> set[Dialect]:
    """What these DAGs say about the Airflow version of the other files in their folder."""
    shown = {spec.dialect.dialect for spec in specs if spec.dialect and not spec.dialect_declared}
    return shown - {Dialect.NATIVE}


def is_scheduled(spec: DagSpec, dialect: Dialect) -> bool:
    return not isinstance(schedule_of(spec, dialect), Never)


def reason_to_pause(spec: DagSpec, choice: Choice, before: Dialect | None) -> str | None:
    """A dialect decides which day a run processes, so a scheduled DAG is paused if its dialect changes or is
    in doubt.
    """
    if not any(is_scheduled(spec, dialect) for dialect in (choice.dialect, before or choice.dialect)):
        return None
    if before and before is not choice.dialect:
        return f"its dialect changed from {before} to {choice.dialect}, because {choice.reason}"
    if choice.doubtful:
        return f"{choice.reason}; give it a dialect= argument, or unpause it to run it as {choice.dialect}"
    return None


def id_taken(spec: DagSpec, file: str, owner: str) -> Problem:
    return Problem(cause=f"the DAG id {spec.dag_id!r} in {file} is already used by {owner}", line=spec.line)
