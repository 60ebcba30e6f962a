"""Evaluates a DAG's timetable: a built-in one in this process, and a custom one in a runner process."""

from msgspec.structs import replace

from slipstream.common.errors import ConflictError
from slipstream.common.words import first_line
from slipstream.core import timetables
from slipstream.core.dag.dag import Dag
from slipstream.core.settings import Settings
from slipstream.core.timetables.schedules import Custom, Plan, Question
from slipstream.protocol.jobs import Code, Problem, TimetableJob
from slipstream.services.context import Context
from slipstream.store.tables.code import current_snapshot

ANSWER_SECONDS = 10


def is_custom(dag: Dag) -> bool:
    return isinstance(dag.schedule, Custom)


def ask_built_in(dag: Dag, settings: Settings, question: Question) -> Plan | Problem:
    try:
        timetable = timetables.build(dag.schedule, intervals=dag.schedules_intervals(settings))
        return timetables.answer(timetable, question)
    except (ValueError, OverflowError) as error:
        return Problem(cause=str(error), line=dag.spec.line)


async def ask_custom(context: Context, dag: Dag, question: Question) -> Plan | Problem:
    pool = context.database.work
    version = await context.versions.get(pool, dag.version)
    job = TimetableJob(
        id=context.new_job_id(),
        code=Code(version.program, await current_snapshot(pool)),
        dag_id=dag.dag_id,
        question=question,
        timeout=ANSWER_SECONDS,
    )
    answer = await context.runner.ask(job)
    assert isinstance(answer, Plan | Problem)
    # Users of every role see this cause. Its other lines may quote a file, and the traceback has them.
    return replace(answer, cause=first_line(answer.cause)) if isinstance(answer, Problem) else answer


async def ask(context: Context, dag: Dag, question: Question) -> Plan:
    """Evaluate a timetable for an action, and raise its failure as an error for the user."""
    if is_custom(dag):
        answer = await ask_custom(context, dag, question)
    else:
        answer = ask_built_in(dag, context.settings, question)
    if isinstance(answer, Problem):
        raise ConflictError(f"the timetable of {dag.dag_id} failed: {answer.cause}")
    return answer
