"""How a DAG's spec in a local run differs from what a server would store."""

import re

from msgspec.structs import replace

from slipstream.common.errors import NotFoundError, SlipstreamError, did_you_mean
from slipstream.core.dag import mapping
from slipstream.core.dag.spec import DagSpec, TaskSpec
from slipstream.core.states import TriggerRule
from slipstream.protocol.local_runs import Request


def for_local_run(spec: DagSpec, longest_delay: float) -> DagSpec:
    """Overrides for every DAG of a local run: it is never paused, and its retry delays are short."""
    tasks = tuple(
        replace(task, retry_delay=min(task.retry_delay, longest_delay), retry_backoff=0)
        for task in spec.tasks
    )
    return replace(spec, tasks=tasks, paused_upon_creation=False, max_consecutive_failed_runs=0)


def as_requested(spec: DagSpec, request: Request) -> DagSpec:
    """Further overrides for the DAG that the user asked to run."""
    if request.hosted:  # the process that called `dag.test()` runs tasks in its one thread
        spec = replace(spec, max_active_tasks=1)
    if request.mark_success is not None:
        spec = replace(spec, tasks=_marked(spec, request.mark_success))
    if request.only_task:
        alone = (_alone(spec, request.only_task),)
        spec = replace(spec, tasks=alone, callbacks=(), deadlines=(), run_timeout=None)
    return spec


def _marked(spec: DagSpec, pattern: str) -> tuple[TaskSpec, ...]:
    try:
        matches = re.compile(pattern).fullmatch
    except re.error as error:
        raise SlipstreamError(f"the pattern {pattern!r} is no regular expression: {error}") from None
    return tuple(replace(task, empty=True) if matches(task.task_id) else task for task in spec.tasks)


def _alone(spec: DagSpec, task_id: str) -> TaskSpec:
    tasks = {task.task_id: task for task in spec.tasks}
    if task_id not in tasks:
        raise NotFoundError(f"{spec.dag_id} has no task {task_id!r}{did_you_mean(task_id, tasks)}")
    task = tasks[task_id]
    if task.expansion and (sources := sorted(mapping.sources(task.expansion.length))):
        raise SlipstreamError(
            f"{task_id} is mapped over the output of {', '.join(sources)}, so it cannot run alone"
        )
    return replace(
        task,
        downstream=(),
        edge_labels={},
        trigger_rule=TriggerRule.ALL_SUCCESS,
        role=None,
        sla=None,
        retries=0,
        start_date=None,
        end_date=None,
    )
