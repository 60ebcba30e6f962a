"""Explains why a run is still queued, has not ended, or has failed."""

from collections import Counter

from slipstream.core.dag.dag import Dag
from slipstream.core.reasons import Reason
from slipstream.core.scheduling import blockers
from slipstream.core.scheduling.admission import backfill_blocker, date_blocker, free_places
from slipstream.core.scheduling.run import Run
from slipstream.core.states import RunState, TaskState
from slipstream.store.engine import runs
from slipstream.store.reads import why
from slipstream.store.tables import backfills
from slipstream.why import actions as act
from slipstream.why.dags import report_max_active_runs, report_paused
from slipstream.why.explain_context import ExplainContext, in_thread, listed
from slipstream.why.explanation import Subject
from slipstream.why.tasks import first_failure, subject_of


async def explain_run(ctx: ExplainContext, dag: Dag, subject: Subject) -> Subject | None:
    facts = await ctx.facts(subject)
    if facts.is_queued:
        active = await why.active_runs(ctx.db, dag.dag_id)
        if facts in active:
            ctx.add_step(Reason.RUNNING, subject, f"{subject} starts again once its stopped tasks are gone.")
            return None
        if facts.backfill is None:
            return await _explain_queued(ctx, dag, subject, facts, active)
        return await _explain_backfill(ctx, subject, facts, active)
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
    places = free_places(dag.spec.max_active_runs, sum(run.backfill is None for run in active))
    queues = await runs.queued_runs(ctx.db, [(dag.dag_id, dag.is_paused, places)], ctx.now)
    if any(queued.candidate.key == facts.key for queued in queues.get(dag.dag_id, ())):
        _report_ready(ctx, subject)
    elif dag.is_paused and not (await ctx.run(facts.key)).ignores_pause:
        ctx.add_step(Reason.PAUSED, subject, f"{subject} stays queued while its DAG is paused.")
        await report_paused(ctx, dag)
    else:
        return report_max_active_runs(ctx, dag, subject, f"{subject} is queued", active)
    return None


async def _explain_backfill(
    ctx: ExplainContext, subject: Subject, facts: why.RunFacts, active: list[why.RunFacts]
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
