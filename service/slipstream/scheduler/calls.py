"""Answers the calls that running jobs make to the server, such as pushing an XCom.

A call may arrive twice, if the first reply was lost.
"""

import asyncio
from typing import assert_never

from msgspec.structs import replace

from slipstream.actions import rerun, run_endings
from slipstream.actions.trigger import ManualRunRequest, runnable_dag, trigger
from slipstream.common import conf
from slipstream.common.errors import ConflictError, NotFoundError, SlipstreamError
from slipstream.core.access import Role, User
from slipstream.core.dag.spec import DagSpec
from slipstream.core.scheduling.clearing import Clearing
from slipstream.core.scheduling.edits import Selection
from slipstream.core.scheduling.outcomes import retry_delay
from slipstream.protocol import calls
from slipstream.protocol.calls import DagDetails, DagFacts, InstanceDetails, Reply
from slipstream.protocol.wire import AnyCall, RememberSecrets
from slipstream.services.context import Context
from slipstream.store.engine import attempts, callback_results, edits, history, run_outputs, runs
from slipstream.store.tables import assets, dags, files, questions, secrets, xcoms

_TASK = User(runs.TASK_ACTOR, Role.OPERATOR)  # a task may trigger, clear and mark any DAG
_PULLED_AT_ONCE = 32 << 20  # bytes, so that the server never holds all that a wide map has returned


async def answer(context: Context, job_id: str, call: AnyCall) -> Reply:
    """Answers one call, or raises a SlipstreamError to refuse it."""
    pool = context.database.work
    match call:
        case calls.ReportCallbacks():
            await callback_results.record(pool, job_id, call.results)
            return Reply()
        case calls.ReportPid():
            await attempts.note_pid(pool, job_id, call.pid)
            return Reply()
        case calls.AskToDetach():
            live = (await attempts.find_live(pool, [job_id])).get(job_id)
            return Reply(refused=live.overruled if live else "the attempt has been given up")
        case calls.PushXCom():
            stored = await xcoms.push_xcom(pool, job_id, call)
            return Reply(refused=None if stored else "only a task's current attempt may push an XCom")
        case calls.PullXComs():
            return Reply(xcoms=await xcoms.pull_xcoms(pool, call, _PULLED_AT_ONCE))
        case calls.PullItem():
            if (item := await xcoms.pull_item(pool, job_id, call)) is None:
                raise SlipstreamError(f"the output of {call.task_id} has no element {call.position}")
            return Reply(text=item)
        case calls.FetchResume():
            sealed = await xcoms.read_resume(pool, job_id)
            return Reply(text=sealed and context.secrets.unseal(sealed))
        case calls.FindFirstWait():
            began = await history.first_wait(pool, job_id, call.from_try)
            return Reply(text=began.isoformat() if began else None)
        case calls.FetchCode():
            return Reply(content=await files.read_file(pool, context.cipher, call.digest))
        case calls.FindPreviousRun():
            return Reply(run=await history.previous_run(pool, call.dag_id, call.before, call.state))
        case calls.FindRuns():
            found = await history.find_runs(pool, call)
            if len(found) > history.ROWS_AT_MOST:
                raise SlipstreamError(f"over {history.ROWS_AT_MOST:,} runs match; narrow the search")
            return Reply(runs=tuple(found))
        case calls.FindStates():
            return Reply(states=tuple(await history.find_states(pool, call.query)))
        case calls.WasTaskRunning():
            return Reply(found=await run_outputs.was_task_running(pool, call))
        case calls.FindDag():
            return Reply(dag=await _dag_facts(context, call.dag_id))
        case calls.DescribeRun():
            if not (details := await history.describe_run(pool, call)):
                raise NotFoundError(f"{call.dag_id} has no run {call.run_id!r}")
            return Reply(run_details=details)
        case calls.DescribeInstance():
            return Reply(instance_details=await _instance_details(context, call))
        case calls.EditInstances():
            await _edit_instances(context, call)
            return Reply()
        case calls.MarkRun():
            await run_endings.mark_run(context, _TASK, call.dag_id, call.run_id, call.state)
            return Reply()
        case calls.TriggerRun():
            return await _trigger_run(context, job_id, call)
        case calls.AskPerson():
            mask, params = context.secrets.mask, context.secrets.mask_json(call.params)
            shown = replace(
                call, subject=mask(call.subject), body=call.body and mask(call.body), params=params
            )
            return Reply(answer=await questions.ask(pool, job_id, shown))
        case calls.FindAssets():
            return Reply(assets=await assets.find_assets(pool, call))
        case calls.FindAssetEvents():
            return Reply(events=await assets.find_events(pool, call))
        case calls.AddAssetEvent():
            await assets.add_event(pool, call.update)
            return Reply()
        case calls.FindVariableKeys():
            return Reply(keys=tuple(await secrets.variable_keys(pool, call.prefix)))
        case calls.GetSetting() | calls.SetVariable():
            return await context.secrets.answer(call)
        case RememberSecrets():
            await context.secrets.remember(call.secrets)
            return Reply()
        case _:
            assert_never(call)


async def _dag_facts(context: Context, dag_id: str) -> DagFacts | None:
    pool = context.database.work
    for dag in await dags.dags_named(pool, [dag_id]):
        if not dag.is_stale:
            spec = (await context.versions.get(pool, dag.version)).spec
            details = DagDetails(
                file=dag.file,
                catchup=dag.catchup(context.settings),
                description=spec.description,
                owners=tuple(sorted({task.owner for task in spec.tasks})),
                next_tick=dag.next_tick,
            )
            return DagFacts(is_paused=dag.is_paused, task_groups=_groups_by_task(spec), details=details)
    return None


async def _instance_details(context: Context, call: calls.DescribeInstance) -> InstanceDetails:
    pool = context.database.work
    if not (row := await history.instance_with_try(pool, call)):
        raise NotFoundError(f"the run {call.run_id!r} of {call.dag_id} has no instance of {call.task_id!r}")
    stored = dict(row)
    graph = (await context.versions.get(pool, stored.pop("version"))).graph
    task, attempt = graph.tasks.get(call.task_id), row["last_attempt"]
    return InstanceDetails(
        task=task,
        priority_weight=graph.priorities[call.task_id].weight if task else None,
        retry_delay=retry_delay(task, call.try_number, attempt) if task and attempt else None,
        **stored,
    )


async def _edit_instances(context: Context, call: calls.EditInstances) -> None:
    for run_id, instances in call.runs.items():
        indexes: dict[str, set[int]] = {}
        for task_id, map_index in instances:
            if map_index >= 0:
                indexes.setdefault(task_id, set()).add(map_index)
        task_ids = list({task_id for task_id, _ in instances})
        selection = Selection(dag_id=call.dag_id, run_id=run_id, task_ids=task_ids, indexes=indexes)
        if call.state is None:
            await rerun.clear(context, _TASK, selection, Clearing(), dry_run=False)
        else:
            alone = not call.resumes_downstream
            await rerun.mark_tasks(context, _TASK, selection, call.state, dry_run=False, alone=alone)


def _groups_by_task(spec: DagSpec) -> dict[str, tuple[str, ...]]:
    parents = {group.group_id: group.parent for group in spec.groups}

    def lineage(group: str | None) -> tuple[str, ...]:
        return (group, *lineage(parents.get(group))) if group else ()

    return {task.task_id: lineage(task.group) for task in spec.tasks}


async def _trigger_run(context: Context, job_id: str, call: calls.TriggerRun) -> Reply:
    conf.check_note("note", call.note)
    await asyncio.to_thread(conf.check_text, "conf", call.conf)
    pool, dag = context.database.work, await runnable_dag(context, call.dag_id)
    earlier = await history.triggered_run(pool, dag.dag_id, job_id) if call.rejoins else None
    if earlier and earlier["state"] in call.rejoins:
        await edits.claim_run(pool, earlier["id"], job_id)  # so that it is not pruned while this try waits
        return Reply(run=runs.run_info(earlier), rejoined=True)
    wanted = ManualRunRequest(
        run_id=call.run_id,
        logical_date=call.logical_date,
        undated=call.logical_date is None,
        run_after=call.run_after,
        conf=call.conf,
        note=call.note,
        job=job_id,
    )
    try:
        await trigger(context, _TASK, dag, wanted)
    except ConflictError:
        if not await edits.find_conflicting_run(pool, dag.dag_id, call.run_id, call.logical_date):
            raise
    run = await edits.find_conflicting_run(pool, dag.dag_id, call.run_id, call.logical_date)
    assert run is not None
    is_own = str(run["made_by_job"]) == job_id
    if call.reset and not is_own:
        selection = Selection(dag_id=dag.dag_id, run_id=run["run_id"])
        await rerun.clear(context, _TASK, selection, Clearing(), dry_run=False)
        await edits.claim_run(pool, run["id"], job_id)
    return Reply(run=runs.run_info(run), conflict=not (is_own or call.reset))
