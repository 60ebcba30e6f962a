"""Questions that tasks put to people, under Airflow's name for them: human in the loop."""

import asyncpg
import msgspec
import orjson
from aiohttp import web
from msgspec import Raw

from slipstream.api import http, shapes
from slipstream.api.http import NULL, USER, Model, Name, context_of, respond
from slipstream.api.instances import (
    INSTANCE,
    MAP_INDEX,
    Indexed,
    find_instance,
    instance_in_path,
    show_instances,
)
from slipstream.api.runs import RUN
from slipstream.core.errors import ConflictError, InvalidError, NotFoundError
from slipstream.core.events import Change
from slipstream.core.jobs import Answer, AskPerson
from slipstream.scheduler.params import check_values
from slipstream.store import listings, questions
from slipstream.store.events import log_changes

routes = web.RouteTableDef()


def _person(name: str) -> shapes.Json:
    return {"id": name, "name": name}


def _shown(row: asyncpg.Record, instance: shapes.Json) -> shapes.Json:
    asked = msgspec.json.decode(row["asked"], type=AskPerson)
    answer = msgspec.json.decode(row["answer"], type=Answer) if row["answer"] else None
    return {
        **{name: getattr(asked, name) for name in ("subject", "body", "options", "multiple")},
        "defaults": asked.defaults or None,
        "params": orjson.Fragment(asked.params),
        "assigned_users": [_person(name) for name in asked.assigned_users],
        "created_at": row["asked_at"],
        "response_received": answer is not None,
        "responded_by_user": answer and _person(answer.by),
        "responded_at": answer and answer.at,
        "chosen_options": answer and answer.chosen,
        "params_input": orjson.Fragment(answer.params if answer else "{}"),
        "task_instance": instance,
    }


@routes.get(RUN + "/hitlDetails")
async def list_questions(request: web.Request) -> web.Response:
    filters = http.read_filters(request, listings.QUESTIONS) | http.path_filters(request)
    rows, total = await http.read_page(request, listings.QUESTIONS, filters)
    details = list(map(_shown, rows, await show_instances(request, rows)))
    return respond({"hitl_details": details, "total_entries": total})


async def _find(request: web.Request) -> asyncpg.Record:
    which = instance_in_path(request, Indexed())
    for row in await listings.QUESTIONS.rows(context_of(request).database.api, which):
        return row
    await find_instance(request, which)
    raise NotFoundError(f"{which['task_id']} has asked nothing in this try")


@routes.get(INSTANCE + MAP_INDEX + "/hitlDetails")
async def get_question(request: web.Request) -> web.Response:
    row = await _find(request)
    return respond(_shown(row, (await show_instances(request, [row]))[0]))


class AnswerBody(Model):
    chosen_options: list[Name]
    params_input: Raw = NULL


@routes.patch(INSTANCE + MAP_INDEX + "/hitlDetails")
async def answer_question(request: web.Request) -> web.Response:
    context, user = context_of(request), request[USER].name
    body, row = await http.read_body(request, AnswerBody), await _find(request)
    asked, chosen = (
        msgspec.json.decode(row["asked"], type=AskPerson),
        tuple(dict.fromkeys(body.chosen_options)),
    )
    if asked.assigned_users and user not in asked.assigned_users:
        raise web.HTTPForbidden(text=f"only {', '.join(asked.assigned_users)} may answer this")
    if not chosen or not set(chosen) <= set(asked.options) or (len(chosen) > 1 and not asked.multiple):
        how_many = "one or more" if asked.multiple else "one"
        raise InvalidError("chosen_options", f"choose {how_many} of {', '.join(asked.options)}")
    params = http.read_conf("params_input", body.params_input) or "{}"
    check_values("params_input", asked.params, params)
    answer = Answer(chosen=chosen, params=params, by=user, at=context.now())
    async with context.database.api.acquire() as connection, connection.transaction():
        if not await questions.save_answer(connection, row["id"], row["try_number"], answer):
            raise ConflictError(f"{row['task_id']} no longer waits for an answer")
        change = Change(
            "answer",
            user,
            row["dag_id"],
            "given",
            row["run"],
            row["run_id"],
            row["task_id"],
            row["map_index"],
        )
        await log_changes(connection, [change])
    return respond(
        {
            "responded_by": _person(user),
            "responded_at": answer.at,
            "chosen_options": chosen,
            "params_input": orjson.Fragment(params),
        }
    )
