"""Explains why a run is still queued, has not ended, or has failed."""

from collections import Counter
from datetime import timedelta

from slipstream.common.words import counted
from slipstream.core.dag.dag import Dag
from slipstream.core.reasons import Reason
from slipstream.core.scheduling import blockers
from slipstream.core.scheduling.admission import (
    UNLIMITED,
    Candidate,
    backfill_blocker,
    date_blocker,
    free_places,
    key_blocker,
    next_start,
    starts_allowed,
)
from slipstream.core.scheduling.run import Run
from slipstream.core.states import RunState, TaskState
from slipstream.store.engine import run_queues
from slipstream.store.reads import why
from slipstream.store.tables import backfills
from slipstream.why import suggested_actions as act
from slipstream.why.dags import report_max_active_runs, report_paused
from slipstream.why.explain_context import ExplainContext, in_thread, listed
from slipstream.why.explanation import Subject
from slipstream.why.tasks import first_failure, subject_of

_RUNS_COUNTED = 1000


async def explain_run(ctx: ExplainContext, dag: Dag, subject: Subject) -> Subject | None:
    facts = await ctx.facts(subject)
    if facts.is_queued:
        active = await why.active_runs(ctx.db, dag.dag_id)
        if facts in active:
            ctx.add_step(Reason.RUNNING, subject, f"{subject} starts again once its stopped tasks are gone.")
            return None
        if facts.backfill is None:
            return await _explain_queued(ctx, dag, subject, facts, active)
        return await _explain_backfill(ctx, dag, subject, facts, active)
    run = await ctx.run(facts.key)
    if facts.state == RunState.RUNNING:
        return await _explain_running(ctx, dag, subject, run)
    return await _explain_ended(ctx, subject, facts, run)


async def _explain_queued(
    ctx: ExplainContext, dag: Dag, subject: Subject, facts: why.RunFacts, active: list[why.RunFacts]
) -> Subject | None:
    if blocker := date_blocker(facts.not_before, ctx.now):
        text = f"{subject} is dated in the future, and starts at {ctx.when(dag.dag_id, facts.not_before)}."
        ctx.add_step(
            blocker, subject, text, act.trigger(dag.dag_id, f"Trigger a run of {dag.dag_id} for now.")
        )
        return None
    if dag.is_paused and not (await ctx.run(facts.key)).ignores_pause:
        ctx.add_step(Reason.PAUSED, subject, f"{subject} stays queued while its DAG is paused.")
        await report_paused(ctx, dag)
        return None
    active, key = [run for run in active if run.backfill is None], facts.concurrency_key
    by_key, per_key = Counter(run.concurrency_key for run in active), dag.spec.max_active_runs_per_key
    if blocker := key_blocker(key, by_key, per_key):
        holding = [run for run in active if run.concurrency_key == key]
        text = (
            f"{subject} is queued, but {dag.dag_id} has max_active_runs_per_key={per_key}, and its "
            f"concurrency key '{ctx.quote(key or '')}' is held by {listed([run.run_id for run in holding])}."
        )
        more = act.edit_file(dag.file, f"Raise max_active_runs_per_key in {dag.file}.")
        ctx.add_step(blocker, subject, text, act.cancel_run(holder := ctx.first_unvisited(holding)), more)
        return holder
    places = free_places(dag.spec.max_active_runs, len(active))
    room = min(places, await _starts_allowed(ctx, dag))
    head = (await run_queues.heads(ctx.db, [(dag.dag_id, dag.is_paused, room)], ctx.now))[dag.dag_id]
    if head.has_turns:
        is_next = await _report_turn(ctx, subject, facts, room)
    else:
        is_next = any(candidate.key == facts.key for candidate in head.due)
    if is_next:
        _report_ready(ctx, subject)
    elif room < places:
        await _report_rate_limit(ctx, dag, subject)
    elif not (head.has_turns and places):
        return report_max_active_runs(ctx, dag, subject, f"{subject} is queued", active)
    return None


async def _report_turn(ctx: ExplainContext, subject: Subject, facts: why.RunFacts, room: int) -> bool:
    """Reports the runs that this one has to wait for. Returns whether there is room for it and for them."""
    candidate = Candidate(facts.key, facts.date, facts.concurrency_key, facts.priority)
    ahead, others = await run_queues.count_rivals(ctx.db, facts.dag_id, candidate, ctx.now, _RUNS_COUNTED)
    if ahead + others < room:
        return True
    key = f"the concurrency key '{ctx.quote(facts.concurrency_key)}'" if facts.concurrency_key else "no key"
    causes = []
    if ahead:
        number = f"{'at least ' * (ahead == _RUNS_COUNTED)}{counted(ahead, 'queued run')}"
        causes.append(f"is behind {number} with {key} and a higher priority or an earlier date")
    if others:
        causes.append("takes turns with the queued runs of other concurrency keys")
    if causes:
        ctx.add_step(Reason.TURN, subject, f"{subject} {', and '.join(causes)}.")
    return False


async def _starts_allowed(ctx: ExplainContext, dag: Dag) -> int:
    if not (limit := dag.spec.run_rate_limit):
        return UNLIMITED
    return starts_allowed(limit, await run_queues.latest_starts(ctx.db, dag.dag_id, limit.starts), ctx.now)


async def _report_rate_limit(ctx: ExplainContext, dag: Dag, subject: Subject) -> None:
    limit = dag.spec.run_rate_limit
    assert limit
    starts = await run_queues.latest_starts(ctx.db, dag.dag_id, limit.starts)
    text = (
        f"{subject} is queued, but the run_rate_limit of {dag.dag_id} allows "
        f"{counted(limit.starts, 'start')} within {timedelta(seconds=limit.seconds)}"
    )
    if starts_allowed(limit, starts, ctx.now):
        text += ", and other runs go first."
    else:
        text += f". The next run may start at {ctx.when(dag.dag_id, next_start(limit, starts))}."
    more = act.edit_file(dag.file, f"Raise run_rate_limit in {dag.file}.")
    ctx.add_step(Reason.RUN_RATE_LIMIT, subject, text, more)


async def _explain_backfill(
    ctx: ExplainContext, dag: Dag, subject: Subject, facts: why.RunFacts, active: list[why.RunFacts]
) -> Subject | None:
    backfill = next(each for each in await backfills.active_backfills(ctx.db) if each.id == facts.backfill)
    holding = [run for run in active if run.backfill == backfill.id]
    places = free_places(backfill.max_active_runs, len(holding))
    blocker = backfill_blocker(is_paused=backfill.is_paused, places=places)
    waits = f"{subject} waits for its turn in backfill {backfill.id}"
    if blocker is Reason.BACKFILL_PAUSED:
        ctx.add_step(blocker, subject, f"{waits}, which is paused.", act.resume_backfill(backfill.id))
    elif blocker:
        holder, names = ctx.first_unvisited(holding), listed([run.run_id for run in holding])
        text = f"{waits}, which has max_active_runs={backfill.max_active_runs}, held by {names}."
        ctx.add_step(blocker, subject, text, act.cancel_run(holder))
        return holder
    elif not await _starts_allowed(ctx, dag):
        await _report_rate_limit(ctx, dag, subject)
    elif any(run.key == facts.key for run, _ in await backfills.next_runs(ctx.db, backfill, places)):
        _report_ready(ctx, subject)
    else:
        ctx.add_step(Reason.BACKFILL_FULL, subject, f"{waits}, whose free places go to the runs ahead of it.")
    return None


def _report_ready(ctx: ExplainContext, subject: Subject) -> None:
    ctx.add_step(Reason.READY, subject, f"Nothing holds {subject} back: it is about to start.")


async def _explain_running(ctx: ExplainContext, dag: Dag, subject: Subject, run: Run) -> Subject | None:
    if not (left := await in_thread(lambda: blockers.unfinished(run))):
        ctx.add_step(Reason.READY, subject, f"The tasks of {subject} are done: it is about to end.")
        return None
    capacity = (await ctx.load(dag)).capacity
    path = await in_thread(lambda: blockers.path_to_blocker(run, left, capacity))
    total = sum(len(node.instances) for node in run.nodes.values())
    progress = f"{total - len(left):,} of {total:,} finished and {len(run.attempts):,} running"
    ctx.add_step(Reason.RUNNING, subject, f"{subject} has started. Its tasks: {progress}.")
    return subject_of(run, path[-1])


async def _explain_ended(
    ctx: ExplainContext, subject: Subject, facts: why.RunFacts, run: Run
) -> Subject | None:
    states = await in_thread(lambda: Counter(instance.state for instance in run.all_instances()))
    first_failed = await first_failure(ctx, run)
    if facts.state == RunState.SUCCESS:
        cause = f": {ctx.quote(facts.end_reason)}" if facts.end_reason else ""
        hidden = ", although a task failed: only a run's last tasks decide" if first_failed else ""
        ctx.add_step(Reason.SUCCEEDED, subject, f"{subject} succeeded{cause or hidden}.")
        return first_failed
    if facts.end_reason:
        text = f"{subject} failed: {ctx.quote(facts.end_reason)}."
        ctx.add_step(Reason.FAILED, subject, text, act.clear_run(subject))
        return first_failed
    if cut_short := [instance for instance in run.all_instances() if instance.cut_short]:
        text = f"{subject} failed. Of its tasks, {len(cut_short):,} had been cut short and did not run again."
        ctx.add_step(Reason.FAILED, subject, text, act.clear_run(subject))
        return first_failed or subject_of(run, cut_short[0])
    stopped = states[TaskState.UPSTREAM_FAILED]
    tally = f"{states[TaskState.FAILED]:,} failed" + (
        f", which kept {stopped:,} from running" if stopped else ""
    )
    ctx.add_step(Reason.FAILED, subject, f"{subject} failed. Of its tasks, {tally}.", act.clear_run(subject))
    return first_failed or next((subject_of(run, each) for each in run.failures()), None)
