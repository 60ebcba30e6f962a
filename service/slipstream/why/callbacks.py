"""Tells of the callbacks of a run or a task that have failed or are not done."""

from slipstream.core.reasons import Reason
from slipstream.store.engine.callback_results import CALLBACKS
from slipstream.why import suggested_actions as act
from slipstream.why.explain_context import ExplainContext
from slipstream.why.explanation import Subject

_SHOWN = 3
_STATES = {"pending": "waits for its turn", "running": "is running", "failed": "failed"}


async def report_callbacks(ctx: ExplainContext, subject: Subject) -> None:
    which = {"dag_id": subject.dag_id, "dag_run_id": subject.run_id, "state": list(_STATES)}
    if subject.task_id is not None:
        which["task_id"] = subject.task_id
    index = {} if subject.map_index in (None, -1) else {"map_index": subject.map_index}
    for row in reversed(await CALLBACKS.rows(ctx.db, {**which, **index}, ["-id"], _SHOWN)):
        owner = Subject(subject.dag_id, subject.run_id, row["task_id"], row["map_index"])
        text = " ".join(filter(None, ["The", row["kind"], "callback", row["name"], f"of {owner}"]))
        text += f" {_STATES[row['state']]}"
        text += f" at {ctx.when(subject.dag_id, row['ended_at'])}" if row["ended_at"] else ""
        text += f": {ctx.quote(row['error'])}." if row["error"] else "."
        ctx.add_step(Reason.CALLBACK, owner, text, act.list_callbacks(subject))
