"""Explains why a task instance waits for other tasks, or ended as it did."""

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
from slipstream.store.engine.endings import endings_of
from slipstream.store.reads import why
from slipstream.why import limits, waits
from slipstream.why import suggested_actions as act
from slipstream.why.explain_context import ExplainContext, in_thread
from slipstream.why.explanation import Action, Subject

_HOPS_SHOWN = 2  # at each end of a long path
_MOST_RELEVANT_FIRST = (TaskState.FAILED, TaskState.UPSTREAM_FAILED, TaskState.SUCCESS, TaskState.SKIPPED)


class _Hop(NamedTuple):
    kind: Reason
    subject: Subject
    text: str
    actions: tuple[Action, ...] = ()


async def first_failure(ctx: ExplainContext, run: Run) -> Subject | None:
    """The task that the run's ending would name first, by the states that its tasks have now."""
    (ending,) = await endings_of(ctx.db, [run])
    for task in ending["failed_tasks"] if ending else ():
        return Subject(run.info.dag_id, run.info.run_id, task["task_id"], task["map_index"])
    return None


def subject_of(run: Run, instance: Instance) -> Subject:
    return Subject(run.info.dag_id, run.info.run_id, instance.task.task_id, instance.map_index)


async def explain_task(ctx: ExplainContext, dag: Dag, subject: Subject) -> Subject | None:
    run = await ctx.run((await ctx.facts(subject)).key)
    if (node := run.nodes.get(subject.task_id or "")) is None:
        await _report_absent(ctx, dag, subject, run)
        return None
    if subject.map_index in node.instances:
        instances = [node.instances[subject.map_index or 0]]
    elif subject.map_index in (None, -1):
        instances = list(node.instances.values())
    else:
        raise NotFoundError(
            f"{subject.task_id} has no instance with map_index {subject.map_index} in {subject.run_id}"
        )
    # An instance that has ended only in our replay of a queued run still has to wait for that run to start.
    foreseen = run.moved if run.info.state is RunState.QUEUED else {}
    if not (left := [each for each in instances if not each.finished or each in foreseen]):
        worst = min(instances, key=lambda each: _MOST_RELEVANT_FIRST.index(each.state))
        return await _explain_ended(ctx, run, worst)
    capacity = (await ctx.load(dag)).capacity
    path = await in_thread(lambda: blockers.path_to_blocker(run, left, capacity))
    await _report_path(ctx, run, path, _wait_for)
    if (root := subject_of(run, path[-1])) != subject:
        return root
    return await _explain_blocker(ctx, dag, run, path[-1], blockers.blocker_of(run, path[-1], capacity))


async def _report_absent(ctx: ExplainContext, dag: Dag, subject: Subject, run: Run) -> None:
    task_id = subject.task_id or ""
    if task := run.graph.tasks.get(task_id):
        is_of_date = task in run.graph.in_run(run.info.run_type, run.info.logical_date)
        cause = "a backfill of other tasks made it" if is_of_date else "its date is outside the task's dates"
        ctx.add_step(Reason.MISSING, subject, f"{task_id} is not part of the run {subject.run_id}: {cause}.")
    elif task_id in (await ctx.context.versions.get(ctx.db, dag.version)).graph.tasks:
        text = f"{subject.run_id} keeps the code that it began with, which has no {task_id}."
        newest = act.clear_task(
            subject, f"Move the run to the newest code, and run {task_id}.", downstream=False
        )
        ctx.add_step(Reason.MISSING, subject, text, newest)
    elif await why.instance_facts(ctx.db, run.key, task_id, None):
        ctx.add_step(Reason.MISSING, subject, f"{task_id} has been removed from {dag.dag_id}.")
    else:
        hint = await in_thread(lambda: did_you_mean(task_id, run.graph.tasks))
        raise NotFoundError(f"{dag.dag_id} has no task {task_id!r}{hint}")


async def _explain_blocker(
    ctx: ExplainContext, dag: Dag, run: Run, instance: Instance, blocker: Reason | None
) -> Subject | None:
    subject = subject_of(run, instance)
    if blocker is None:
        ctx.add_step(Reason.READY, subject, f"Nothing holds {subject} back: it is about to go on.")
    elif blocker is Reason.RUN_NOT_RUNNING:
        ctx.add_step(blocker, subject, f"{subject.task_name} waits for its run to start.")
        return Subject(subject.dag_id, subject.run_id)
    elif blocker is Reason.RUNNING:
        await limits.report_running(ctx, dag, subject, instance)
    elif instance.state is TaskState.SCHEDULED:
        return await limits.explain_limit(ctx, dag, subject, run, instance.task)
    else:
        return await waits.explain_wait(ctx, dag, subject, run, instance, blocker)
    return None


async def _report_path(
    ctx: ExplainContext,
    run: Run,
    path: Sequence[Instance],
    describe: Callable[[Run, Instance, Instance], _Hop],
) -> None:
    def described(stretch: Sequence[Instance]) -> list[_Hop]:
        return [describe(run, *hop) for hop in pairwise(stretch)]

    def shown() -> list[_Hop]:
        if (hidden := len(path) - 1 - 2 * _HOPS_SHOWN) <= 1:
            return described(path)
        gap = _Hop(
            Reason.OMITTED, subject_of(run, path[_HOPS_SHOWN]), f"And so on, through {hidden:,} tasks."
        )
        return [*described(path[: _HOPS_SHOWN + 1]), gap, *described(path[-_HOPS_SHOWN - 1 :])]

    for kind, subject, text, actions in await in_thread(shown):
        ctx.add_step(kind, subject, text, *actions)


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
    what_happened = "was skipped" if verdict is Verdict.SKIP else "did not run"
    outcome = f"{other.task_name} ended as {cause.state}"
    if link is Link.UPSTREAM:
        text = f"{name} {what_happened}: {outcome}, and its trigger rule is {instance.task.trigger_rule}."
    elif link is Link.SETUP:
        text = f"{name} {what_happened}: its setup {outcome}."
    else:
        kind = Reason.EMPTY_MAP if verdict is Verdict.SKIP else kind
        text = f"{name} {what_happened}: {outcome}, and gave it nothing to map over."
    return _Hop(kind, subject, text)


async def _explain_ended(ctx: ExplainContext, run: Run, instance: Instance) -> Subject | None:
    subject = subject_of(run, instance)
    stored = await why.instance_facts(ctx.db, run.key, instance.task.task_id, instance.map_index)
    assert stored
    if stored.state != instance.state:
        ctx.add_step(
            Reason.READY, subject, f"{subject} is about to end as {instance.state}, without running."
        )
        return None
    if stored.overruled:
        text = f"{subject} ended as {instance.state}: {ctx.quote(stored.overruled)}."
        again = act.clear_task(subject, f"Run {subject.task_id} and the tasks after it.")
        whole = Subject(subject.dag_id, subject.run_id)
        ctx.add_step(Reason.OVERRULED, subject, text, act.clear_run(whole) if stored.cut_short else again)
        return await first_failure(ctx, run) if stored.cut_short and run.spec.fail_fast else None
    path = await in_thread(lambda: blockers.path_to_ending(run, instance))
    if len(path) > 1:
        await _report_path(ctx, run, path, _ending_by)
        return None if path[-1].state is TaskState.SUCCESS else subject_of(run, path[-1])
    _report_own_ending(ctx, run, instance, f": {ctx.quote(stored.error)}" if stored.error else "")
    return None


def _report_own_ending(ctx: ExplainContext, run: Run, instance: Instance, error: str) -> None:
    subject, state, (verdict, link) = subject_of(run, instance), instance.state, run.ruling(instance)
    log = [act.read_log(subject)] if instance.try_number and not instance.task.empty else []
    again = act.clear_task(
        subject, f"Run {subject.task_id} again, and what it held back.", only_failed=state in FAILURES
    )
    if state is TaskState.SUCCESS:
        ctx.add_step(Reason.SUCCEEDED, subject, f"{subject} succeeded.")
    elif state is TaskState.FAILED:
        tries = f" on try {instance.try_number}" if instance.try_number > 1 else ""
        mark_success = act.mark_success(
            subject, f"Or go on without it: mark {subject.task_name} as a success."
        )
        ctx.add_step(Reason.FAILED, subject, f"{subject} failed{tries}{error}.", *log, again, mark_success)
    elif state is TaskState.SKIPPED and (verdict, link) == (Verdict.SKIP, Link.SOURCE):
        ctx.add_step(Reason.EMPTY_MAP, subject, f"{subject} was skipped: it has nothing to map over.")
    elif state is TaskState.SKIPPED and log and error:
        ctx.add_step(Reason.SKIPPED, subject, f"{subject} skipped itself{error}.", *log, again)
    else:
        kind = Reason.SKIPPED if state is TaskState.SKIPPED else Reason.UPSTREAM_FAILED
        cause = "the tasks before it have changed since"
        cause = f"it skipped itself, or {cause}" if log and kind is Reason.SKIPPED else cause
        ctx.add_step(kind, subject, f"{subject} ended as {state}: {cause}.", *log, again)
