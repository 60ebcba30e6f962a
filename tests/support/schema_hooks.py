"""Steers generated requests to things that exist, so that they reach the handlers and not only a 404."""

import itertools

import schemathesis

EXISTING = {
    "dag_id": "full",
    "dag_run_id": "r",
    "task_id": "speak",
    "group_id": "group",
    "xcom_key": "return_value",
    "pool_name": "pool",
    "variable_key": "variable",
    "connection_id": "connection",
    "username": "someone",
    "file_token": "ZnVsbC5weQ==",
    "map_index": -1,
    **dict.fromkeys(["try_number", "version_number", "backfill_id", "event_log_id", "import_error_id"], 1),
    **dict.fromkeys(["asset_id", "asset_alias_id", "webhook_id", "delivery_id"], 1),
}
DATES = {"from_date": "2024-01-02", "to_date": "2024-01-03"}
turns = itertools.count()


@schemathesis.hook
def before_call(context, case, kwargs):
    path, query, body = case.path_parameters, case.query or {}, case.body
    if next(turns) % 4:
        path.update({name: EXISTING[name] for name in path.keys() & EXISTING})
        if isinstance(body, dict):
            known = DATES | {name: EXISTING[name] for name in ("dag_id", "asset_id", "task_id")}
            body.update({name: known[name] for name in body.keys() & known})
        if "hitlDetails" in case.path and "task_id" in path:
            path.update(dag_id="asking", task_id="ask")
    if case.method != "GET" and path.get("dag_id") == "full":
        path["dag_id"] = "spare"  # what is read stays whole
    if case.path.endswith("/connections/test") and isinstance(body, dict):
        body["conn_type"] = "fs"  # which reaches no host
    if case.path.endswith("/events") and case.headers:
        case.headers.pop("Accept", None)  # lines of events never end
    if "/webhooks" in case.path and isinstance(body, dict) and "url" in body:
        body["url"] = f"{case.operation.base_url.rstrip('/.')}/health"  # so that no other host is called
    if "wait" in query:
        query["wait"] = 0.05
    if "try_number" in path and case.path.endswith("/follow"):
        path["try_number"] = 1
