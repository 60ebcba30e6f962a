"""Explains why a DAG gets no run, now or for some date."""

from collections.abc import Iterator, Sequence, Set
from datetime import datetime

from slipstream.actions.backfill import first_on_grid
from slipstream.core import timetables
from slipstream.core.dag import assets
from slipstream.core.dag.dag import Dag
from slipstream.core.reasons import Reason
from slipstream.core.scheduling.admission import free_places, has_no_key_or_priority
from slipstream.core.states import RunState
from slipstream.core.timetables.schedules import Between, Continuous, Dropped, Never, Once, Tick
from slipstream.services.timetables import ask
from slipstream.store.maintenance import pruned_ticks
from slipstream.store.reads import why
from slipstream.store.tables.assets import pending_events
from slipstream.why import suggested_actions as act
from slipstream.why.explain_context import NAMES_SHOWN, ExplainContext, listed
from slipstream.why.explanation import Action, Subject

_RUNS_OF_A_DAY = 1500
_TICKS_TO_A_DATE = 1000  # a delta of months is stepped through from the start date
_MOST_RELEVANT_FIRST = (RunState.RUNNING, RunState.QUEUED, RunState.FAILED, RunState.SUCCESS)


async def explain_dag(ctx: ExplainContext, dag: Dag) -> Subject | None:
    dag_id, subject = dag.dag_id, Subject(dag.dag_id)
    if not dag.is_stale:
        for error in await why.file_errors(ctx.db, dag.file):
            text = f"{dag.file} fails to load, so its last good version runs: {file_problem(ctx, error)}."
            ctx.add_step(Reason.IMPORT_ERROR, subject, text, _fix_file(error))
    blocker = dag.blocker(ctx.context.settings)
    if blocker in (Reason.REMOVED, Reason.PAUSED):
        return await _report_blocker(ctx, dag, blocker)
    active, queued = await why.active_runs(ctx.db, dag_id), await why.first_queued(ctx.db, dag_id)
    if not blocker and dag.tick_blocker(ctx.now, _room(dag, active)) is Reason.MAX_ACTIVE_RUNS:
        return await _explain_schedule(ctx, dag)
    if active:
        text = f"{dag_id} is running: {listed([run.run_id for run in active])}."
        ctx.add_step(Reason.HAS_RUN, subject, text)
        return ctx.first_unvisited(active)
    if queued and (queued.not_before <= ctx.now or not (dag.next_tick or dag.spec.assets)):
        ctx.add_step(Reason.HAS_RUN, subject, f"{dag_id} has a run that has not started.")
        return Subject(dag_id, queued.run_id)
    if following := await _explain_schedule(ctx, dag):
        return following
    for last in await why.newest_runs(ctx.db, dag_id, 1):
        if last.state == RunState.FAILED and (failed := Subject(dag_id, last.run_id)) not in ctx.asked:
            ctx.add_step(Reason.HAS_RUN, subject, f"The last run of {dag_id} did not succeed.")
            return failed
    return None


def file_problem(ctx: ExplainContext, error: why.FileError) -> str:
    place = f" ({error.cause_file}, line {error.cause_line})" if error.cause_line else ""
    return ctx.quote(error.cause) + place


def _fix_file(error: why.FileError) -> Action:
    return act.edit_file(error.cause_file, f"Mend {error.cause_file}. It is loaded again when it is saved.")


def _room(dag: Dag, active: Sequence[why.RunFacts]) -> int:
    counted = (
        run.backfill is None and has_no_key_or_priority(run.concurrency_key, run.priority) for run in active
    )
    return free_places(dag.spec.max_active_runs, sum(counted))


async def report_paused(ctx: ExplainContext, dag: Dag) -> None:
    if dag.pause_reason:
        text = f"{dag.dag_id} is paused: {ctx.quote(dag.pause_reason)}."
    elif pause := await why.last_pause(ctx.db, dag.dag_id):
        text = f"{dag.dag_id} was paused by {pause[0]} at {ctx.when(dag.dag_id, pause[1])}."
    elif dag.last_tick:
        text = f"{dag.dag_id} is paused."
    elif dag.spec.paused_upon_creation:
        text = f"{dag.dag_id} is paused, as it has is_paused_upon_creation=True."
    else:
        text = f"{dag.dag_id} is paused, as a new DAG with a schedule is until somebody unpauses it."
    ctx.add_step(Reason.PAUSED, Subject(dag.dag_id), text, act.unpause(dag.dag_id))


async def _report_blocker(ctx: ExplainContext, dag: Dag, blocker: Reason) -> Subject | None:
    dag_id, subject = dag.dag_id, Subject(dag.dag_id)
    if blocker is Reason.PAUSED:
        await report_paused(ctx, dag)
    elif blocker is Reason.REMOVED:
        text = f"{dag_id} is no longer defined: {dag.file} is gone, is ignored, or no longer makes it."
        ctx.add_step(blocker, subject, text, act.edit_file(dag.file, f"Put {dag_id} back into {dag.file}."))
        for error in await why.file_errors(ctx.db, dag.file):
            text = f"{dag.file} fails to load: {file_problem(ctx, error)}."
            ctx.add_step(Reason.IMPORT_ERROR, subject, text, _fix_file(error))
    elif blocker is Reason.DIALECT_UNSETTLED:
        text = f"The dialect of {dag_id}, and so its schedule, is known once the other files are parsed."
        ctx.add_step(blocker, subject, text, act.edit_file(dag.file, f"Give {dag_id} a dialect= argument."))
    else:
        ctx.add_step(
            blocker,
            subject,
            "The server starts no runs from schedules or assets, as --use-job-schedule is off.",
            act.restart_server("Restart the server with --use-job-schedule=true."),
            act.trigger(dag_id, f"Trigger {dag_id} by hand."),
        )
    return None


def report_max_active_runs(
    ctx: ExplainContext, dag: Dag, subject: Subject, what: str, active: Sequence[why.RunFacts]
) -> Subject | None:
    """Reports that `max_active_runs` is reached. `what` begins the sentence, and says what has to wait."""
    holding, limit = [run for run in active if run.backfill is None], dag.spec.max_active_runs
    text = f"{what}, but {dag.dag_id} has max_active_runs={limit}"
    more = act.edit_file(dag.file, f"Raise max_active_runs in {dag.file}.")
    if not holding:
        text += ", and earlier runs go first." if limit else "."
        ctx.add_step(Reason.MAX_ACTIVE_RUNS, subject, text, more)
        return None
    holder = ctx.first_unvisited(holding)
    text += f", held by {listed([run.run_id for run in holding])}."
    ctx.add_step(Reason.MAX_ACTIVE_RUNS, subject, text, act.cancel_run(holder), more)
    return holder


async def _explain_schedule(ctx: ExplainContext, dag: Dag) -> Subject | None:
    dag_id, subject, settings = dag.dag_id, Subject(dag.dag_id), ctx.context.settings
    by_hand, is_timed = act.trigger(dag_id, f"Trigger {dag_id} now."), not isinstance(dag.schedule, Never)
    if (blocker := dag.blocker(settings)) and (
        blocker is not Reason.SCHEDULES_OFF or is_timed or dag.spec.assets
    ):
        return await _report_blocker(ctx, dag, blocker)
    if dag.schedule_error:
        text, fix = (
            ctx.quote(dag.schedule_error),
            act.edit_file(dag.file, f"Mend the schedule in {dag.file}."),
        )
        ctx.add_step(Reason.TIMETABLE_ERROR, subject, f"{dag_id} gets no runs, as {text}.", fix)
        return None
    if is_timed and dag.planned_under != dag.plan_key(settings):
        ctx.add_step(Reason.READY, subject, f"The scheduler is about to work out the next run of {dag_id}.")
        return None
    active = await why.active_runs(ctx.db, dag_id)
    blocker, tick = dag.tick_blocker(ctx.now, _room(dag, active)), dag.next_tick if is_timed else None
    if tick and blocker is not Reason.NOT_DUE:
        due = f"A run of {dag_id} has been due since {ctx.when(dag_id, tick.run_after)}"
        if blocker:
            return report_max_active_runs(ctx, dag, subject, due, active)
        ctx.add_step(Reason.READY, subject, f"{due}, and nothing holds it back.")
    elif dag.spec.assets:
        return await _explain_assets(ctx, dag, dag.spec.assets, active)
    elif tick:
        _report_not_due(ctx, dag, tick, "The next run", by_hand)
    elif is_timed:
        end = dag.spec.end_date
        cause = f"its end_date is {ctx.when(dag_id, end)}" if end else f"it was {_schedule_in_words(dag)}"
        extend = act.edit_file(dag.file, f"Change the {'end_date' if end else 'schedule'} in {dag.file}.")
        ctx.add_step(
            Reason.SCHEDULE_ENDED, subject, f"The schedule of {dag_id} has ended: {cause}.", by_hand, extend
        )
    else:
        ctx.add_step(
            Reason.NO_SCHEDULE, subject, f"{dag_id} has no schedule: it runs when triggered.", by_hand
        )
    return None


def _schedule_in_words(dag: Dag) -> str:
    words = timetables.in_words(dag.schedule)
    return words[:1].lower() + words[1:]


def _report_not_due(ctx: ExplainContext, dag: Dag, tick: Tick, which: str, *actions: Action) -> None:
    dag_id = dag.dag_id
    text = f"{which} of {dag_id} is not due until {ctx.when(dag_id, tick.run_after)}"
    if tick.start < tick.end == tick.run_after:
        text += f", when the interval that it covers, from {ctx.when(dag_id, tick.start)}, has ended"
    ctx.add_step(Reason.NOT_DUE, Subject(dag_id), f"{text}. It runs {_schedule_in_words(dag)}.", *actions)


async def _explain_assets(
    ctx: ExplainContext, dag: Dag, condition: assets.Condition, active: Sequence[why.RunFacts]
) -> Subject | None:
    dag_id, subject = dag.dag_id, Subject(dag.dag_id)
    pending = await pending_events(ctx.db, dag_id)
    arrived = pending.keys if pending else set()
    if assets.holds(condition, arrived):
        updated = f"The assets of {dag_id} have been updated"
        if not _room(dag, active):
            return report_max_active_runs(ctx, dag, subject, updated, active)
        ctx.add_step(Reason.READY, subject, f"{updated}, and nothing holds its run back.")
        return None
    missing = list(dict.fromkeys(_missing(condition, arrived)))
    producers = await why.producers(ctx.db, missing)
    producer_names = {
        key: [f"{p.dag_id}/{p.task_id}" for p in producers if p.key == key] for key in missing[:NAMES_SHOWN]
    }

    def source(key: str) -> str:
        if producer_names.get(key):
            return f"produced by {listed(producer_names[key])}"
        return "watched for" if key in dag.spec.watched_assets else "which no task has as an outlet"

    text = f"{dag_id} runs on updates of {ctx.quote(assets.in_words(condition))}"
    if dag.next_tick:
        text += f", and at {ctx.when(dag_id, dag.next_tick.run_after)}"
    text += f". It still waits for {listed([f'{assets.in_words(key)} ({source(key)})' for key in missing])}."
    ctx.add_step(Reason.ASSETS, subject, text, act.trigger(dag_id, f"Trigger {dag_id} without waiting."))
    return min((Subject(each.dag_id) for each in producers), key=ctx.asked.__contains__, default=None)


def _missing(condition: assets.Condition, arrived: Set[str]) -> Iterator[str]:
    if assets.holds(condition, arrived):
        return
    if isinstance(condition, str):
        yield condition
    else:
        for part in condition.parts:
            yield from _missing(part, arrived)


async def explain_dates(ctx: ExplainContext, dag: Dag, first: datetime, last: datetime) -> Subject | None:
    """Explains the runs of a range of dates. `first` and `last` are one instant, or the ends of a day."""
    dag_id, subject = dag.dag_id, Subject(dag.dag_id)
    dated = ctx.when(dag_id, first) if first == last else ctx.when(dag_id, first).partition(" ")[0]
    found = await why.runs_dated(ctx.db, dag_id, first, last, _RUNS_OF_A_DAY)
    gone = [
        one for one in await pruned_ticks.pruned_between(ctx.db, dag_id, first, last) if one.date >= first
    ]
    covered = {run.date for run in found} | {one.date for one in gone}
    for dropped in await why.dropped_between(ctx.db, dag_id, first, last):
        gap = max(first, dropped.first), min(last, dropped.last)
        if (tick := await _first_tick(ctx, dag, *gap)) and tick.start not in covered:
            _report_dropped(ctx, dag, dropped, act.backfill(dag_id, tick.start, gap[1]))
            return None
    if found:
        ctx.add_step(
            Reason.HAS_RUN, subject, f"For {dated}, {dag_id} has {listed([r.run_id for r in found])}."
        )
        return Subject(dag_id, min(found, key=lambda run: _MOST_RELEVANT_FIRST.index(run.state)).run_id)
    if gone:
        ctx.add_step(
            Reason.PRUNED, subject, f"{dag_id} did run for {dated}, and that history has been pruned."
        )
        return None
    lacking = f"{dag_id} has no run dated {dated}"
    if dag.is_stale or dag.schedule_error:
        return await _explain_schedule(ctx, dag)
    if (tick := await _first_tick(ctx, dag, first, last)) is None:
        by_hand = act.trigger(dag_id, f"Trigger {dag_id} for that date.", first)
        ctx.add_step(
            Reason.NO_TICK, subject, f"{lacking}, and will get none: {_no_tick(ctx, dag, last)}.", by_hand
        )
    elif (dag.last_tick and tick.start <= dag.last_tick.start) or (
        dag.next_tick and tick.start < dag.next_tick.start
    ):
        cause = "its run was deleted, or the schedule was another then"
        if not dag.catchup(ctx.context.settings):
            cause = f"catch-up is off{', or its run was deleted' if dag.last_tick else ''}"
        fill = act.backfill(dag_id, tick.start, last)
        if isinstance(dag.schedule, Once):
            fill = act.trigger(dag_id, f"Trigger {dag_id} for that date.", tick.start)
        ctx.add_step(
            Reason.DROPPED_TICK, subject, f"{lacking}, and its schedule is past that: {cause}.", fill
        )
    elif tick.run_after > ctx.now and not dag.blocker(ctx.context.settings):
        _report_not_due(ctx, dag, tick, f"The run dated {ctx.when(dag_id, tick.start)}")
    else:
        return await _explain_schedule(ctx, dag)
    return None


async def _first_tick(ctx: ExplainContext, dag: Dag, first: datetime, last: datetime) -> Tick | None:
    first, last = max(first, dag.spec.start_date or first), min(last, dag.spec.end_date or last)
    if first > last or dag.is_stale:
        return None
    try:
        start = await first_on_grid(ctx.db, dag, first)
    except OverflowError:  # the grid has no point that early
        return None
    most = 1 if start == first else _TICKS_TO_A_DATE
    plan = await ask(ctx.context, dag, Between(earliest=start, latest=last, limit=most))
    return next((tick for tick in plan.ticks if tick.start >= first), None)


def _no_tick(ctx: ExplainContext, dag: Dag, date: datetime) -> str:
    start, end = dag.spec.start_date, dag.spec.end_date
    if isinstance(dag.schedule, Never):
        return "it runs on assets" if dag.spec.assets else "it has no schedule"
    if start and date < start:
        return f"its start_date is {ctx.when(dag.dag_id, start)}"
    if end and date > end:
        return f"its end_date is {ctx.when(dag.dag_id, end)}"
    if isinstance(dag.schedule, Continuous):
        return "its runs are dated as they start"
    return f"it runs {_schedule_in_words(dag)}"


def _report_dropped(ctx: ExplainContext, dag: Dag, dropped: Dropped, fill: Action) -> None:
    first, last = (ctx.when(dag.dag_id, date) for date in (dropped.first, dropped.last))
    ticks = f"tick dated {first}" if first == last else f"ticks dated {first} to {last}"
    text = f"The {ticks} of {dag.dag_id} got no run: {ctx.quote(dropped.reason)}."
    ctx.add_step(Reason.DROPPED_TICK, Subject(dag.dag_id), text, fill)
