"""Runs a sample task in a fork server, to warm the interpreter's caches before forking.

The interpreter writes to its caches, and to the bytecode, when it first takes a path. A child would have
to copy each of those pages.
"""

from datetime import UTC, datetime

from slipstream.core.dag.dialects import Dialect
from slipstream.core.states import RunState, RunType
from slipstream.protocol import wire
from slipstream.protocol.jobs import Code, Program, RunInfo, TaskJob, TryInfo
from slipstream.runner.job.process_reuse import Baseline
from slipstream.sdk import execution
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.operators.python import PythonOperator

_TIMES = 20  # the interpreter specializes a function after several calls


def run_sample_task() -> None:
    dag, now = DAG("warm_up", schedule=None), datetime.now(UTC)
    PythonOperator(task_id="task", python_callable=lambda run_id: None, dag=dag)
    run = RunInfo(
        dag_id=dag.dag_id,
        run_id="run",
        run_type=RunType.MANUAL,
        state=RunState.RUNNING,
        dialect=Dialect.NATIVE,
        logical_date=now,
        data_interval_start=now,
        data_interval_end=now,
        run_after=now,
        start_date=now,
        end_date=None,
        conf="{}",
    )
    task = TryInfo(task_id="task", map_index=-1, try_number=1, max_tries=0, start_date=now)
    encoded_job = wire.frame(TaskJob(id="", code=Code(Program(file="", sources={}), ""), run=run, task=task))
    baseline, frames = Baseline(), wire.Frames(wire.TO_PROCESS)
    for _ in range(_TIMES):
        frames.feed(encoded_job)
        job = frames.take()
        assert isinstance(job, TaskJob)
        outcome, _callbacks = execution.execute(dag, job)
        wire.frame(wire.Report(result=outcome))
        baseline.restore()
