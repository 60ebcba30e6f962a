"""The callbacks of a run and of its tasks: their states, errors and logs."""

from typing import Annotated

from aiohttp import web

from slipstream.api.framework.http import JSON, LINES, TEXT, Int64, preferred
from slipstream.api.framework.paging import Counted, Page
from slipstream.api.framework.paths import RUN, RunPath, check_exists
from slipstream.api.framework.routing import Routes
from slipstream.api.logs import logs
from slipstream.api.runs.schemas import Times, times_of
from slipstream.common.errors import NotFoundError
from slipstream.common.ids import log_path
from slipstream.core.access import Action
from slipstream.protocol.jobs import AnyCallbackKind, CallbackState
from slipstream.services.context import Context
from slipstream.store.engine.callback_results import CALLBACKS

routes = Routes()


class CallbackResponse(Times):
    """One function or notifier. A set that has not named its functions is one entry, with no `name`."""

    dag_id: str
    dag_run_id: str
    task_id: str | None
    map_index: int | None
    try_number: int | None
    kind: AnyCallbackKind
    name: str | None
    state: CallbackState
    error: str | None
    log_id: str | None


class CallbackList(Counted):
    callbacks: list[CallbackResponse]


@routes.get(RUN + "/callbacks", Action.READ_DAGS)
async def list_callbacks(context: Context, path: RunPath, page: Annotated[Page, CALLBACKS]) -> CallbackList:
    """The callbacks that a run and its tasks have called or still owe, oldest first."""
    rows, total = await page.read()
    if not rows:
        await check_exists(context, path.dag_id, path.dag_run_id)
    shown: list[CallbackResponse] = [
        {
            "dag_id": row["dag_id"],
            "dag_run_id": row["run_id"],
            "task_id": row["task_id"],
            "map_index": row["map_index"],
            "try_number": row["try_number"],
            "kind": row["kind"],
            "name": row["name"],
            "state": row["state"],
            "error": context.secrets.mask_if_any(row["error"]),
            "log_id": row["log"] and str(row["log"]),
            **times_of(row),
        }
        for row in rows
    ]
    return {"callbacks": shown, "total_entries": total}


@routes.get(RUN + "/callbacks/logs/{log_id}", Action.READ_DAGS, media=[LINES, TEXT])
async def get_callback_log(
    request: web.Request,
    context: Context,
    path: RunPath,
    log_id: str,
    token: Int64 = 0,
    tail_bytes: Int64 | None = None,
) -> logs.WholeLog | web.StreamResponse:
    """The log of the process that called a callback. For a task's own process, that is the try's log."""
    if not (rows := await CALLBACKS.rows(context.database.api, path.filters | {"log_id": log_id})):
        await check_exists(context, path.dag_id, path.dag_run_id)
        raise NotFoundError(f"no callback of {path.dag_run_id} has the log {log_id!r}")
    file = context.settings.home / "logs" / log_path(log_id)
    is_over = all(row["state"] in ("success", "failed") for row in rows)
    media_type = preferred(request, JSON, LINES, TEXT)
    return await logs.send_log(request, file, is_over, media_type, token, tail_bytes)
