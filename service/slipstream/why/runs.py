"""Why a run is still queued, has not ended, or has failed."""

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
from slipstream.why.dags import tell_full, tell_paused
from slipstream.why.explain_context import ExplainContext, listed, think
from slipstream.why.explanation import Subject
from slipstream.why.tasks import first_failure, subject_of


async def about_run(inquiry: ExplainContext, dag: Dag, subject: Subject) -> Subject | None:
    facts = await inquiry.facts(subject)
    if facts.is_queued:
        active = await why.active_runs(inquiry.db, dag.dag_id)
        if facts in active:
            inquiry.tell(Reason.RUNNING, subject, f"{subject} starts again once its stopped tasks are gone.")
            return None
        if facts.backfill is None:
            return await _about_queued(inquiry, dag, subject, facts, active)
        return await _about_backfill(inquiry, subject, facts, active)
    run = await inquiry.run(facts.key)
    if facts.state == RunState.RUNNING:
        return await _about_running(inquiry, dag, subject, run)
    return await _about_ended(inquiry, subject, facts, run)


async def _about_queued(
    inquiry: ExplainContext, dag: Dag, subject: Subject, facts: why.RunFacts, active: list[why.RunFacts]
) -> Subject | None:
    if blocker := date_blocker(facts.not_before, inquiry.now):
        text = (
            f"{subject} is dated in the future, and starts at {inquiry.when(dag.dag_id, facts.not_before)}."
        )
        inquiry.tell(
            blocker, subject, text, act.trigger(dag.dag_id, f"Trigger a run of {dag.dag_id} for now.")
        )
        return None
    places = free_places(dag.spec.max_active_runs, sum(run.backfill is None for run in active))
    queues = await runs.queued_runs(inquiry.db, [(dag.dag_id, dag.is_paused, places)], inquiry.now)
    if any(queued.candidate.key == facts.key for queued in queues.get(dag.dag_id, ())):
        _tell_ready(inquiry, subject)
    elif dag.is_paused and not (await inquiry.run(facts.key)).ignores_pause:
        inquiry.tell(Reason.PAUSED, subject, f"{subject} stays queued while its DAG is paused.")
        await tell_paused(inquiry, dag)
    else:
        return tell_full(inquiry, dag, subject, f"{subject} is queued", active)
    return None


async def _about_backfill(
    inquiry: ExplainContext, subject: Subject, facts: why.RunFacts, active: list[why.RunFacts]
) -> Subject | None:
    backfill = next(
        each for each in await backfills.active_backfills(inquiry.db) if each.id == facts.backfill
    )
    holding = [run for run in active if run.backfill == backfill.id]
    places = free_places(backfill.max_active_runs, len(holding))
    blocker = backfill_blocker(is_paused=backfill.is_paused, places=places)
    waits = f"{subject} waits for its turn in backfill {backfill.id}"
    if blocker is Reason.BACKFILL_PAUSED:
        inquiry.tell(blocker, subject, f"{waits}, which is paused.", act.resume_backfill(backfill.id))
    elif blocker:
        holder, names = inquiry.least_told(holding), listed([run.run_id for run in holding])
        text = f"{waits}, which has max_active_runs={backfill.max_active_runs}, held by {names}."
        inquiry.tell(blocker, subject, text, act.cancel_run(holder))
        return holder
    elif any(run.key == facts.key for run, _ in await backfills.next_runs(inquiry.db, backfill, places)):
        _tell_ready(inquiry, subject)
    else:
        inquiry.tell(Reason.BACKFILL_FULL, subject, f"{waits}, whose free places go to the runs ahead of it.")
    return None


def _tell_ready(inquiry: ExplainContext, subject: Subject) -> None:
    inquiry.tell(Reason.READY, subject, f"Nothing holds {subject} back: it is about to start.")


async def _about_running(inquiry: ExplainContext, dag: Dag, subject: Subject, run: Run) -> Subject | None:
    if not (left := await think(lambda: blockers.unfinished(run))):
        inquiry.tell(Reason.READY, subject, f"The tasks of {subject} are done: it is about to end.")
        return None
    capacity = (await inquiry.load(dag)).capacity
    path = await think(lambda: blockers.path_to_blocker(run, left, capacity))
    total = sum(len(node.instances) for node in run.nodes.values())
    progress = f"{total - len(left):,} of {total:,} finished and {len(run.attempts):,} running"
    inquiry.tell(Reason.RUNNING, subject, f"{subject} has started. Its tasks: {progress}.")
    return subject_of(run, path[-1])


async def _about_ended(
    inquiry: ExplainContext, subject: Subject, facts: why.RunFacts, run: Run
) -> Subject | None:
    states = await think(lambda: Counter(instance.state for instance in run.all_instances()))
    first_failed = await first_failure(inquiry, run)
    if facts.state == RunState.SUCCESS:
        cause = f": {inquiry.quote(facts.end_reason)}" if facts.end_reason else ""
        hidden = ", although a task failed: only a run's last tasks decide" if first_failed else ""
        inquiry.tell(Reason.SUCCEEDED, subject, f"{subject} succeeded{cause or hidden}.")
        return first_failed
    if facts.end_reason:
        text = f"{subject} failed: {inquiry.quote(facts.end_reason)}."
        inquiry.tell(Reason.FAILED, subject, text, act.clear_run(subject))
        return first_failed
    if cut_short := [instance for instance in run.all_instances() if instance.cut_short]:
        text = f"{subject} failed. Of its tasks, {len(cut_short):,} had been cut short and did not run again."
        inquiry.tell(Reason.FAILED, subject, text, act.clear_run(subject))
        return first_failed or subject_of(run, cut_short[0])
    stopped = states[TaskState.UPSTREAM_FAILED]
    tally = f"{states[TaskState.FAILED]:,} failed" + (
        f", which kept {stopped:,} from running" if stopped else ""
    )
    inquiry.tell(Reason.FAILED, subject, f"{subject} failed. Of its tasks, {tally}.", act.clear_run(subject))
    path = await think(lambda: next((blockers.path_to_ending(run, each) for each in run.failures()), None))
    if not path:
        return first_failed
    return subject_of(run, path[-1] if path[-1].state is TaskState.FAILED else path[0])
