"""The routes for questions that tasks put to people, which Airflow calls human in the loop."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Annotated, TypedDict

import asyncpg
import msgspec
from orjson import Fragment

from slipstream.actions.params import check_values
from slipstream.api.framework import http
from slipstream.api.framework.http import NULL, JsonObject, Model, Name, RawObject
from slipstream.api.framework.paging import Counted, Page
from slipstream.api.framework.paths import INSTANCE, MAP_INDEX, RUN, InstancePath, find_instance
from slipstream.api.framework.routing import Routes
from slipstream.api.runs.schemas import InstanceResponse, show_instances
from slipstream.common.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError
from slipstream.core.access import Action, User
from slipstream.protocol.calls import Answer, AskPerson
from slipstream.protocol.events import Change
from slipstream.services.context import Context
from slipstream.store.engine import edits
from slipstream.store.postgres.events import log_changes
from slipstream.store.reads import listings
from slipstream.store.tables import questions

routes = Routes()
QUESTION = INSTANCE + MAP_INDEX + "/hitlDetails"


class Person(TypedDict):
    id: str
    name: str


def _person(name: str) -> Person:
    return {"id": name, "name": name}


class QuestionResponse(TypedDict):
    subject: str
    body: str | None
    options: tuple[str, ...]
    multiple: bool
    defaults: tuple[str, ...] | None
    params: JsonObject
    assigned_users: list[Person]
    created_at: datetime
    response_received: bool
    responded_by_user: Person | None
    responded_at: datetime | None
    chosen_options: tuple[str, ...] | None
    params_input: JsonObject
    task_instance: InstanceResponse


def _show(context: Context, row: asyncpg.Record, instance: InstanceResponse) -> QuestionResponse:
    asked = msgspec.json.decode(row["asked"], type=AskPerson)
    answer = msgspec.json.decode(row["answer"], type=Answer) if row["answer"] else None
    return {
        "subject": asked.subject,
        "body": asked.body,
        "options": asked.options,
        "multiple": asked.multiple,
        "defaults": asked.defaults or None,
        "params": Fragment(asked.params),
        "assigned_users": [_person(name) for name in asked.assigned_users],
        "created_at": row["asked_at"],
        "response_received": answer is not None,
        "responded_by_user": _person(answer.by) if answer else None,
        "responded_at": answer.at if answer else None,
        "chosen_options": answer.chosen if answer else None,
        "params_input": Fragment(context.secrets.mask_json(answer.params) if answer else "{}"),
        "task_instance": instance,
    }


async def _show_all(context: Context, rows: Sequence[asyncpg.Record]) -> list[QuestionResponse]:
    return list(map(partial(_show, context), rows, await show_instances(context, rows)))


class QuestionList(Counted):
    hitl_details: list[QuestionResponse]


@routes.get(RUN + "/hitlDetails", Action.READ_DAGS)
async def list_questions(context: Context, page: Annotated[Page, listings.QUESTIONS]) -> QuestionList:
    rows, total = await page.read()
    return {"hitl_details": await _show_all(context, rows), "total_entries": total}


async def _find(context: Context, path: InstancePath) -> asyncpg.Record:
    for row in await listings.QUESTIONS.rows(context.database.api, path.filters):
        return row
    await find_instance(context, path)
    raise NotFoundError(f"{path.task_id} has asked nothing in this try")


@routes.get(QUESTION, Action.READ_DAGS)
async def get_question(context: Context, path: InstancePath) -> QuestionResponse:
    return (await _show_all(context, [await _find(context, path)]))[0]


class AnswerBody(Model):
    chosen_options: list[Name]
    params_input: RawObject = NULL


class AnswerResponse(TypedDict):
    responded_by: Person
    responded_at: datetime
    chosen_options: tuple[str, ...]
    params_input: JsonObject


@routes.patch(QUESTION, Action.ANSWER)
async def answer_question(
    context: Context, user: User, path: InstancePath, body: AnswerBody
) -> AnswerResponse:
    row, chosen = await _find(context, path), tuple(dict.fromkeys(body.chosen_options))
    asked = msgspec.json.decode(row["asked"], type=AskPerson)
    if asked.assigned_users and user.name not in asked.assigned_users:
        raise ForbiddenError(f"only {', '.join(asked.assigned_users)} may answer this")
    if not chosen or not set(chosen) <= set(asked.options) or (len(chosen) > 1 and not asked.multiple):
        how_many = "one or more" if asked.multiple else "one"
        raise InvalidError("chosen_options", f"choose {how_many} of {', '.join(asked.options)}")
    params = await http.read_conf("params_input", body.params_input) or "{}"
    check_values("params_input", asked.params, params)
    answer = Answer(chosen=chosen, params=params, by=user.name, at=context.now())
    async with context.database.api.acquire() as connection, connection.transaction():
        if not await questions.save_answer(connection, row["id"], row["try_number"], answer):
            raise ConflictError(f"{row['task_id']} no longer waits for an answer")
        await log_changes(connection, [edits.of_instance(Change("answer", user.name, "", "given"), row)])
    return {
        "responded_by": _person(user.name),
        "responded_at": answer.at,
        "chosen_options": chosen,
        "params_input": Fragment(params),
    }
