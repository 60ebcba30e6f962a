"""Clearing and marking. These run in a transaction that has locked its runs with `lock_runs`."""

from collections.abc import Collection, Sequence
from datetime import datetime

import asyncpg

from slipstream.core.scheduling.edits import InstanceEdit, InstanceRow, RunEdit, RunRow
from slipstream.core.scheduling.failures import ending_by
from slipstream.core.states import ENDED
from slipstream.protocol.endings import EndCause, Ending
from slipstream.protocol.events import Change, Detail, EventType
from slipstream.store.engine.endings import failures_of
from slipstream.store.postgres.db import Connection, Db, to_json
from slipstream.store.postgres.events import log_changes

_RUN_ROW = "id, dag_id, run_id, run_type, state, revision, version, logical_date, date, only_tasks"


async def find_run(db: Db, dag_id: str, run_id: str) -> RunRow | None:
    row = await db.fetchrow(f"SELECT {_RUN_ROW} FROM run WHERE dag_id = $1 AND run_id = $2", dag_id, run_id)
    return RunRow(*row) if row else None


async def find_conflicting_run(
    db: Db, dag_id: str, run_id: str, logical_date: datetime | None
) -> asyncpg.Record | None:
    """Find the run that has this run id, or else the manual run that has this logical date."""
    return await db.fetchrow(
        """
        SELECT * FROM run WHERE dag_id = $1 AND run_id = $2
        UNION ALL SELECT * FROM run WHERE dag_id = $1 AND logical_date = $3 AND run_type = 'manual' LIMIT 1
        """,
        *(dag_id, run_id, logical_date),
    )


async def claim_run(db: Db, run: int, job: str) -> None:
    await db.execute("UPDATE run SET made_by_job = $2 WHERE id = $1", run, job)


async def runs_dated(
    db: Db, dag_id: str, first: datetime | None, last: datetime | None, most: int
) -> list[int]:
    rows = await db.fetch(
        """
        SELECT id FROM run
        WHERE dag_id = $1 AND date BETWEEN coalesce($2::timestamptz, '-infinity')
            AND coalesce($3::timestamptz, 'infinity')
        LIMIT $4
        """,
        *(dag_id, first, last, most),
    )
    return [row["id"] for row in rows]


async def lock_runs(
    connection: Connection, keys: Collection[int], *, read_only: bool = False
) -> list[RunRow]:
    lock = "" if read_only else "FOR NO KEY UPDATE"
    rows = await connection.fetch(
        f"SELECT {_RUN_ROW} FROM run WHERE id = ANY($1) ORDER BY id {lock}", list(keys)
    )
    return [RunRow(*row) for row in rows]


async def have_more_instances(db: Db, runs: Collection[int], than: int) -> bool:
    more = "SELECT true FROM task_instance WHERE run = ANY($1) OFFSET $2 LIMIT 1"
    return bool(await db.fetchval(more, list(runs), than))


async def versions_of(db: Db, runs: Collection[int]) -> list[int]:
    return [
        row[0] for row in await db.fetch("SELECT DISTINCT version FROM run WHERE id = ANY($1)", list(runs))
    ]


async def distinct_confs(db: Db, runs: Collection[int], versions: Sequence[int]) -> list[tuple[str, str]]:
    """Return each distinct conf among the runs with one of these versions, with the id of one run that has
    it.
    """
    rows = await db.fetch(
        "SELECT min(run_id), conf FROM run WHERE id = ANY($1) AND version = ANY($2) GROUP BY conf ORDER BY 1",
        *(list(runs), versions),
    )
    return [(run_id, conf) for run_id, conf in rows]


async def instances_of(db: Db, runs: Collection[int]) -> dict[int, list[InstanceRow]]:
    rows = await db.fetch(
        """
        SELECT id, run, task_id, map_index, state, attempt::text, cut_short AND state <> 'removed',
            try_number, overruled IS NOT NULL, started_at, ended_at
        FROM task_instance WHERE run = ANY($1) ORDER BY run, id
        """,
        list(runs),
    )
    by_run: dict[int, list[InstanceRow]] = {run: [] for run in runs}
    for row in rows:
        by_run[row["run"]].append(InstanceRow(*row))
    return by_run


async def apply_edits(
    connection: Connection,
    edits: Sequence[RunEdit],
    *,
    actor: str,
    reason: str,
    note: str | None = None,
    cause: EndCause | None = None,
) -> list[Change]:
    """Write the edits and raise each run's revision, which invalidates any write that the scheduler was about
    to make. Edits that end their runs need a `cause`.
    """
    if not edits:
        return []
    edited = await _edit_instances(connection, [i for edit in edits for i in edit.instances], reason, note)
    ended = [edit.run.key for edit in edits if edit.state in ENDED]
    failures = await failures_of(connection, ended)
    endings = {key: ending_by(cause, failures[key]) for key in ended} if cause else {}
    await _edit_runs(connection, edits, reason, cause, endings)
    changes = []
    by_run: dict[int, list[asyncpg.Record]] = {}
    for row in edited:
        by_run.setdefault(row["run"], []).append(row)
    for edit in edits:
        run = edit.run
        for _, state, *which in by_run.get(run.key, ()):
            changes.append(Change("task", actor, run.dag_id, state, run.key, run.run_id, *which))
        has_callback = edit.failure_callback is not None
        detail = to_json(
            Detail(revision=run.revision + 1, callback=has_callback, ending=endings.get(run.key))
        )
        kind: EventType = "run" if edit.state else "edit"
        changes.append(Change(kind, actor, run.dag_id, edit.state, run.key, run.run_id, detail=detail))
    return changes


async def _edit_runs(
    connection: Connection,
    edits: Sequence[RunEdit],
    reason: str,
    cause: EndCause | None,
    endings: dict[int, Ending],
) -> None:
    rows = [
        {
            "id": edit.run.key,
            "state": edit.state,
            "ends_as": edit.ends_as,
            "version": edit.version,
            "dialect": edit.dialect,
            "only_tasks": edit.only_tasks,
            "added": edit.added,
            "callback": edit.failure_callback,
            "ending": endings.get(edit.run.key),
        }
        for edit in edits
    ]
    await connection.execute(
        """
        WITH edit AS (
            SELECT * FROM json_to_recordset($1) edit(
                id bigint, state text, version bigint, dialect text, only_tasks text[], added json,
                callback text, ends_as text, ending json
            )
        ), added AS (
            INSERT INTO task_instance (run, task_id, max_tries)
            SELECT id, key, value::integer FROM edit, json_each_text(added)
        ), new_callbacks AS (
            INSERT INTO callback (run, kind, reason) SELECT id, 'failure', callback FROM edit
            WHERE callback IS NOT NULL
        )
        UPDATE run SET
            revision = revision + 1,
            state = coalesce(edit.state, run.state),
            version = coalesce(edit.version, run.version),
            dialect = coalesce(edit.dialect, run.dialect),
            snapshot = CASE WHEN edit.version IS NULL THEN snapshot ELSE (SELECT snapshot FROM folder) END,
            only_tasks = edit.only_tasks,
            clear_number = clear_number
                + CASE WHEN edit.state = 'queued' AND ended_at IS NOT NULL THEN 1 ELSE 0 END,
            queued_at = CASE WHEN edit.state = 'queued' THEN now() ELSE queued_at END,
            started_at = CASE WHEN edit.state = 'queued' THEN NULL ELSE started_at END,
            ended_at = CASE WHEN edit.state IS NULL THEN ended_at WHEN edit.state <> 'queued' THEN now() END,
            ends_as = edit.ends_as,
            end_reason = CASE
                WHEN coalesce(edit.ends_as, edit.state) <> 'queued' THEN $2
                WHEN edit.state IS NULL AND ended_at IS NOT NULL THEN end_reason
            END,
            end_cause = CASE
                WHEN coalesce(edit.ends_as, edit.state) <> 'queued' THEN $3
                WHEN edit.state IS NULL AND ended_at IS NOT NULL THEN end_cause
            END,
            ending = CASE WHEN edit.state IS NULL THEN run.ending ELSE edit.ending::text END
        FROM edit WHERE run.id = edit.id
        """,
        *(to_json(rows), reason, cause),
    )


async def _edit_instances(
    connection: Connection, edits: Sequence[InstanceEdit], reason: str, note: str | None
) -> list[asyncpg.Record]:
    """A live attempt stays attached until its processes are gone, so that no second one can start."""
    return await connection.fetch(
        """
        WITH edit AS (
            SELECT *, max_tries IS NOT NULL AS is_clear FROM json_to_recordset($1)
                edit(instance bigint, state text, max_tries integer, cut_short boolean)
        ), deleted_xcoms AS (  -- an earlier try's values would pass for this one's
            DELETE FROM xcom USING edit
            WHERE xcom.instance = edit.instance AND cut_short AND state = 'skipped'
        )
        UPDATE task_instance ti SET
            state = edit.state, max_tries = coalesce(edit.max_tries, ti.max_tries),
            started_at = CASE WHEN NOT is_clear THEN coalesce(started_at, now()) END,
            ended_at = CASE WHEN NOT is_clear THEN coalesce(ended_at, now()) END,
            overruled = $2, cut_short = edit.cut_short, retry_at = NULL, skips = '{}', error = NULL,
            wait = NULL, resume = NULL, length = CASE WHEN edit.state = 'success' THEN length END,
            note = coalesce($3, note)
        FROM edit WHERE ti.id = edit.instance
        RETURNING run, ti.state, task_id, map_index, try_number
        """,
        *(to_json(edits), reason, note),
    )


async def lock_run_note(db: Db, run: int) -> str | None:
    note: str | None = await db.fetchval("SELECT note FROM run WHERE id = $1 FOR NO KEY UPDATE", run)
    return note


async def lock_instance_notes(connection: Connection, instances: Sequence[int]) -> dict[int, str | None]:
    rows = await connection.fetch(
        "SELECT id, note FROM task_instance WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE", instances
    )
    return {row["id"]: row["note"] for row in rows}


async def set_run_note(connection: Connection, run: RunRow, note: str | None, actor: str) -> None:
    """Call this in the same transaction as `lock_run_note`."""
    await connection.execute("UPDATE run SET note = $2 WHERE id = $1", run.key, note)
    await log_changes(connection, [Change("note", actor, run.dag_id, "changed", run.key, run.run_id)])


async def set_instance_notes(
    connection: Connection, instances: Sequence[asyncpg.Record], notes: Sequence[str | None], actor: str
) -> None:
    """Call this in the same transaction as `lock_instance_notes`."""
    await connection.execute(
        "UPDATE task_instance SET note = new.note FROM unnest($1::bigint[], $2::text[]) new(id, note) "
        "WHERE task_instance.id = new.id",
        *([row["id"] for row in instances], notes),
    )
    await log_changes(
        connection, [of_instance(Change("note", actor, "", "changed"), row) for row in instances]
    )


def of_instance(change: Change, row: asyncpg.Record) -> Change:
    return change._replace(
        **{name: row[name] for name in ("dag_id", "run", "run_id", "task_id", "map_index")}
    )
