"""The event log, as the audit log lists it."""

from datetime import datetime

from slipstream.protocol.events import SCHEDULER
from slipstream.store.reads.list_queries import Filter, Listing, Tally, patterns

_BY_PERSON = f"actor <> '{SCHEDULER}'"
# Airflow's names for a task's states and for a trigger, and otherwise such as pool_deleted.
_NAME = f"""
    CASE
        WHEN type = 'task' AND NOT {_BY_PERSON} THEN coalesce(state, 'cleared')
        WHEN type = 'task' AND coalesce(state, 'restarting') = 'restarting' THEN 'task_cleared'
        WHEN type = 'run' AND {_BY_PERSON} AND state = 'queued' AND detail IS NULL THEN 'trigger_dag_run'
        WHEN type IN ('task', 'run') AND {_BY_PERSON} AND state <> 'deleted' THEN type || '_marked_' || state
        WHEN type = 'edit' THEN 'run_changed'
        ELSE concat_ws('_', type, replace(state, ' ', '_'))
    END
"""
_COLUMNS = {"dag_id": "dag_id", "run_id": "run_id", "task_id": "task_id", "owner": "actor", "event": _NAME}

EVENTS = Listing(
    columns=f"""
        *, {_NAME} AS name, (SELECT logical_date FROM run WHERE run.id = event.run),
        (SELECT display_name FROM dag WHERE dag.dag_id = event.dag_id)
    """,
    source="event",
    filters=patterns(**_COLUMNS)
    | {name: Filter(str, f"{column} = $") for name, column in _COLUMNS.items()}
    | {
        "id": Filter(int, "id = $"),
        "map_index": Filter(int, "map_index = $"),
        "try_number": Filter(int, "try_number = $"),
        "included_events": Filter(list[str], f"{_NAME} = ANY($)"),
        "excluded_events": Filter(list[str], f"{_NAME} <> ALL($)"),
        "before": Filter(datetime, "at < $"),
        "after": Filter(datetime, "at > $"),
        "by_people": Filter(bool, f"NOT $ OR {_BY_PERSON}"),
    },
    # Ids follow the order of commits.
    orders=_COLUMNS | {"id": "id", "event_log_id": "id", "when": "id", "dttm": "id"},
    identity="id",
    tallies=[Tally(frozenset(), "SELECT max(id) - min(id) + 1 FROM event")],
    has_cursors=True,
)
