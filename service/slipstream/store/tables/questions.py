"""Stores the questions that human-in-the-loop tasks ask, and people's answers."""

import msgspec

from slipstream.protocol.calls import Answer, AskPerson
from slipstream.store.postgres.db import Db, to_json


async def ask(db: Db, attempt: str, question: AskPerson) -> Answer | None:
    """Only a try's first question is kept."""
    answer = await db.fetchval(
        """
        INSERT INTO question (instance, try_number, asked)
        SELECT instance, try_number, $2 FROM attempt WHERE id = $1
        ON CONFLICT (instance, try_number) DO UPDATE SET asked = question.asked RETURNING answer
        """,
        *(attempt, to_json(question)),
    )
    return msgspec.json.decode(answer, type=Answer) if answer else None


async def is_answered(db: Db, instance: int, try_number: int) -> bool:
    answered = "SELECT answer IS NOT NULL FROM question WHERE instance = $1 AND try_number = $2"
    return bool(await db.fetchval(answered, instance, try_number))


async def save_answer(db: Db, instance: int, try_number: int, answer: Answer) -> bool:
    """False if it has been answered already, or its try is over."""
    saved = await db.fetchval(
        """
        UPDATE question SET answer = $3 FROM task_instance ti
        WHERE instance = $1 AND question.try_number = $2 AND answer IS NULL
            AND ti.id = $1 AND ti.try_number = $2 AND overruled IS NULL AND ti.ended_at IS NULL
        RETURNING true
        """,
        *(instance, try_number, to_json(answer)),
    )
    return bool(saved)
