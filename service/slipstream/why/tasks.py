"""Why a task instance waits for others, or has ended as it has."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from slipstream.common.errors import NotFoundError, did_you_mean
from slipstream.core.dag.dag import Dag
from slipstream.core.dag.graph import Link
from slipstream.core.reasons import Reason
from slipstream.core.scheduling import blockers
from slipstream.core.scheduling.instances import Instance
from slipstream.core.scheduling.run import Run
from slipstream.core.scheduling.trigger_rules import Verdict
from slipstream.core.states import FAILURES, RunState, TaskState
from slipstream.store.reads import why
from slipstream.why import actions as act
from slipstream.why import limits, waits
from slipstream.why.explain_context import ExplainContext, think
from slipstream.why.explanation import Action, Subject

_HOPS_SHOWN = 2  # at each end of a long path
_MOST_TELLING_FIRST = (TaskState.FAILED, TaskState.UPSTREAM_FAILED, TaskState.SUCCESS, TaskState.SKIPPED)


class _Hop(NamedTuple):
    kind: Reason
    subject: Subject
    text: str
    actions: tuple[Action, ...] = ()


async def first_failure(inquiry: ExplainContext, run: Run) -> Subject | None:
    first = await why.first_failure(inquiry.db, run.key)
    return first and Subject(run.info.dag_id, run.info.run_id, *first)


def subject_of(run: Run, instance: Instance) -> Subject:
    return Subject(run.info.dag_id, run.info.run_id, instance.task.task_id, instance.map_index)


async def about_task(inquiry: ExplainContext, dag: Dag, subject: Subject) -> Subject | None:
    run = await inquiry.run((await inquiry.facts(subject)).key)
    if (node := run.nodes.get(subject.task_id or "")) is None:
        await _tell_absent(inquiry, dag, subject, run)
        return None
    if subject.map_index in node.instances:
        instances = [node.instances[subject.map_index or 0]]
    elif subject.map_index in (None, -1):
        instances = list(node.instances.values())
    else:
        raise NotFoundError(
            f"{subject.task_id} has no instance with map_index {subject.map_index} in {subject.run_id}"
        )
    # What has ended only in the replay of a queued run has yet to wait for that run.
    foreseen = run.moved if run.info.state is RunState.QUEUED else {}
    if not (left := [each for each in instances if not each.finished or each in foreseen]):
        worst = min(instances, key=lambda each: _MOST_TELLING_FIRST.index(each.state))
        return await _about_ended(inquiry, run, worst)
    capacity = (await inquiry.load(dag)).capacity
    path = await think(lambda: blockers.path_to_blocker(run, left, capacity))
    await _tell_path(inquiry, run, path, _wait_for)
    if (root := subject_of(run, path[-1])) != subject:
        return root
    return await _about_held(inquiry, dag, run, path[-1], blockers.blocker_of(run, path[-1], capacity))


async def _tell_absent(inquiry: ExplainContext, dag: Dag, subject: Subject, run: Run) -> None:
    task_id = subject.task_id or ""
    if task := run.graph.tasks.get(task_id):
        is_of_date = task in run.graph.in_run(run.info.run_type, run.info.logical_date)
        cause = "a backfill of other tasks made it" if is_of_date else "its date is outside the task's dates"
        inquiry.tell(Reason.MISSING, subject, f"{task_id} is not part of the run {subject.run_id}: {cause}.")
    elif task_id in (await inquiry.context.versions.get(inquiry.db, dag.version)).graph.tasks:
        text = f"{subject.run_id} keeps the code that it began with, which has no {task_id}."
        newest = act.clear_task(
            subject, f"Move the run to the newest code, and run {task_id}.", downstream=False
        )
        inquiry.tell(Reason.MISSING, subject, text, newest)
    elif await why.instance_facts(inquiry.db, run.key, task_id, None):
        inquiry.tell(Reason.MISSING, subject, f"{task_id} has been removed from {dag.dag_id}.")
    else:
        hint = await think(lambda: did_you_mean(task_id, run.graph.tasks))
        raise NotFoundError(f"{dag.dag_id} has no task {task_id!r}{hint}")


async def _about_held(
    inquiry: ExplainContext, dag: Dag, run: Run, instance: Instance, blocker: Reason | None
) -> Subject | None:
    subject = subject_of(run, instance)
    if blocker is None:
        inquiry.tell(Reason.READY, subject, f"Nothing holds {subject} back: it is about to go on.")
    elif blocker is Reason.RUN_NOT_RUNNING:
        inquiry.tell(blocker, subject, f"{subject.task_name} waits for its run to start.")
        return Subject(subject.dag_id, subject.run_id)
    elif blocker is Reason.RUNNING:
        await limits.tell_running(inquiry, dag, subject, instance)
    elif instance.state is TaskState.SCHEDULED:
        return await limits.about_limit(inquiry, dag, subject, run, instance.task)
    else:
        return await waits.about_wait(inquiry, dag, subject, run, instance, blocker)
    return None


async def _tell_path(
    inquiry: ExplainContext,
    run: Run,
    path: Sequence[Instance],
    word: Callable[[Run, Instance, Instance], _Hop],
) -> None:
    def worded(stretch: Sequence[Instance]) -> list[_Hop]:
        return [word(run, *hop) for hop in pairwise(stretch)]

    def shown() -> list[_Hop]:
        if (hidden := len(path) - 1 - 2 * _HOPS_SHOWN) <= 1:
            return worded(path)
        gap = _Hop(
            Reason.OMITTED, subject_of(run, path[_HOPS_SHOWN]), f"And so on, through {hidden:,} tasks."
        )
        return [*worded(path[: _HOPS_SHOWN + 1]), gap, *worded(path[-_HOPS_SHOWN - 1 :])]

    for kind, subject, text, actions in await think(shown):
        inquiry.tell(kind, subject, text, *actions)


def _wait_for(run: Run, instance: Instance, awaited: Instance) -> _Hop:
    subject, other = subject_of(run, instance), subject_of(run, awaited).task_name
    others = len(blockers.awaited_by(run, instance)) - 1
    because = {
        Link.UPSTREAM: f"its trigger rule is {instance.task.trigger_rule}",
        Link.SETUP: "it relies on that setup",
        Link.COMPLETION: f"{other} may skip it" if awaited.task.may_skip else "it tears down what that uses",
        Link.SOURCE: "it is mapped over that output",
    }[run.ruling(instance)[1]]
    text = f"{subject.task_name} waits for {other}{f' and {others:,} more' if others else ''}: {because}."
    return _Hop(Reason.UPSTREAM, subject, text)


def _ending_by(run: Run, instance: Instance, cause: Instance) -> _Hop:
    subject, other = subject_of(run, instance), subject_of(run, cause)
    name, (verdict, link) = subject.task_name, run.ruling(instance)
    if link is Link.COMPLETION:
        how = "short-circuited" if cause.task.may_skip == "descendants" else "chose not to follow it"
        again = act.clear_task(other, f"Let {other.task_id} choose again.")
        return _Hop(Reason.BRANCH, subject, f"{name} was skipped, as {other.task_name} {how}.", (again,))
    kind = Reason.SKIPPED if verdict is Verdict.SKIP else Reason.UPSTREAM_FAILED
    fate = "was skipped" if verdict is Verdict.SKIP else "did not run"
    outcome = f"{other.task_name} ended as {cause.state}"
    if link is Link.UPSTREAM:
        text = f"{name} {fate}: {outcome}, and its trigger rule is {instance.task.trigger_rule}."
    elif link is Link.SETUP:
        text = f"{name} {fate}: its setup {outcome}."
    else:
        kind = Reason.EMPTY_MAP if verdict is Verdict.SKIP else kind
        text = f"{name} {fate}: {outcome}, and gave it nothing to map over."
    return _Hop(kind, subject, text)


async def _about_ended(inquiry: ExplainContext, run: Run, instance: Instance) -> Subject | None:
    subject = subject_of(run, instance)
    stored = await why.instance_facts(inquiry.db, run.key, instance.task.task_id, instance.map_index)
    assert stored
    if stored.state != instance.state:
        inquiry.tell(
            Reason.READY, subject, f"{subject} is about to end as {instance.state}, without running."
        )
        return None
    if stored.overruled:
        text = f"{subject} ended as {instance.state}: {inquiry.quote(stored.overruled)}."
        again = act.clear_task(subject, f"Run {subject.task_id} and the tasks after it.")
        whole = Subject(subject.dag_id, subject.run_id)
        inquiry.tell(Reason.OVERRULED, subject, text, act.clear_run(whole) if stored.cut_short else again)
        return await first_failure(inquiry, run) if stored.cut_short and run.spec.fail_fast else None
    path = await think(lambda: blockers.path_to_ending(run, instance))
    if len(path) > 1:
        await _tell_path(inquiry, run, path, _ending_by)
        return None if path[-1].state is TaskState.SUCCESS else subject_of(run, path[-1])
    _tell_own_ending(inquiry, run, instance, f": {inquiry.quote(stored.error)}" if stored.error else "")
    return None


def _tell_own_ending(inquiry: ExplainContext, run: Run, instance: Instance, error: str) -> None:
    subject, state, (verdict, link) = subject_of(run, instance), instance.state, run.ruling(instance)
    log = [act.read_log(subject)] if instance.try_number and not instance.task.empty else []
    again = act.clear_task(
        subject, f"Run {subject.task_id} again, and what it held back.", only_failed=state in FAILURES
    )
    if state is TaskState.SUCCESS:
        inquiry.tell(Reason.SUCCEEDED, subject, f"{subject} succeeded.")
    elif state is TaskState.FAILED:
        tries = f" on try {instance.try_number}" if instance.try_number > 1 else ""
        waive = act.mark_success(subject, f"Or go on without it: mark {subject.task_name} as a success.")
        inquiry.tell(Reason.FAILED, subject, f"{subject} failed{tries}{error}.", *log, again, waive)
    elif state is TaskState.SKIPPED and (verdict, link) == (Verdict.SKIP, Link.SOURCE):
        inquiry.tell(Reason.EMPTY_MAP, subject, f"{subject} was skipped: it has nothing to map over.")
    elif state is TaskState.SKIPPED and log and error:
        inquiry.tell(Reason.SKIPPED, subject, f"{subject} skipped itself{error}.", *log, again)
    else:
        kind = Reason.SKIPPED if state is TaskState.SKIPPED else Reason.UPSTREAM_FAILED
        cause = "the tasks before it have changed since"
        cause = f"it skipped itself, or {cause}" if log and kind is Reason.SKIPPED else cause
        inquiry.tell(kind, subject, f"{subject} ended as {state}: {cause}.", *log, again)
