"""Tokens that can only follow one run, which a backend hands to its page.

None is stored. Each is an encrypted note of its run, its expiry and the token that made it, and every use
looks that token and that run up again. So it ends when either does, on every server.
"""

from datetime import UTC, datetime, timedelta
from typing import Annotated, TypedDict

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from slipstream.actions.rerun import find_run, no_such_task
from slipstream.api.framework.http import LOGIN, Model, Name
from slipstream.api.framework.paths import RUN, RunPath
from slipstream.api.framework.routing import Routes
from slipstream.common.errors import InvalidError, NotFoundError
from slipstream.core.access import Action, RunScope
from slipstream.core.dag.graph import deciding
from slipstream.services.context import Context
from slipstream.store.tables import tokens
from slipstream.store.tables.tokens import Login

routes = Routes()

MARK = "sliprun_"
_PURPOSE = "may follow "
_LENGTH_AT_MOST = 4000  # proxies limit a header to about 8,000 bytes


class _Grant(Struct, array_like=True):
    maker: bytes  # the digest of the token that made it
    scope: RunScope
    expires_at: datetime


async def login_of(context: Context, token: str) -> Login | None:
    sealed = token.removeprefix(MARK)
    text = context.cipher.unseal(sealed + "=" * (-len(sealed) % 4)) or ""
    if not text.startswith(_PURPOSE):
        return None
    grant, db = msgspec.json.decode(text.removeprefix(_PURPOSE), type=_Grant), context.database.api
    if grant.expires_at <= datetime.now(UTC) or not (maker := await tokens.use_token(db, grant.maker)):
        return None
    try:
        run = await find_run(db, grant.scope.dag_id, grant.scope.run_id)
    except NotFoundError:
        return None
    if run.key != grant.scope.key:
        return None
    return maker._replace(user=maker.user._replace(only_run=grant.scope), expires_at=grant.expires_at)


class RunTokenBody(Model):
    expires_in_seconds: Annotated[int, Meta(ge=1, le=24 * 3600)] = 900
    result: Annotated[
        list[Name] | None,
        Meta(description="The tasks whose return values it may read. By default, the DAG's last tasks."),
    ] = None


class RunToken(TypedDict):
    token: str
    expires_at: datetime
    result: list[str]


@routes.post(RUN + "/tokens", Action.SHARE_RUN, status=201)
async def create_run_token(
    request: web.Request, context: Context, path: RunPath, body: RunTokenBody
) -> RunToken:
    """Make a short-lived token that can follow this run and do nothing else, to hand to a web page."""
    maker, run = request[LOGIN], await find_run(context.database.api, path.dag_id, path.dag_run_id)
    tasks = (await context.versions.get(context.database.api, run.version)).graph.tasks
    result = sorted(deciding(tasks.values(), fail_fast=False) if body.result is None else set(body.result))
    for task_id in result:
        if task_id not in tasks:
            raise no_such_task(run.dag_id, task_id, tasks)
    expires_at = datetime.now(UTC) + timedelta(seconds=body.expires_in_seconds)
    expires_at = min(expires_at, maker.expires_at or expires_at)
    grant = _Grant(maker.digest, RunScope(run.key, run.dag_id, run.run_id, tuple(result)), expires_at)
    # The padding is left out, since a websocket's subprotocol may not hold "=".
    token = MARK + context.cipher.seal(_PURPOSE + msgspec.json.encode(grant).decode()).rstrip("=")
    if len(token) > _LENGTH_AT_MOST:
        raise InvalidError("result", f"the ids of {len(result):,} tasks do not fit in a token; name fewer")
    return {"token": token, "expires_at": expires_at, "result": result}
