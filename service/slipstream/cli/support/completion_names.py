"""Names from the server, for the shell's completion. With no server there are none, and no message."""

import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import click

from slipstream.common.errors import SlipstreamError

Completer = Callable[[click.Context, click.Parameter, str], list[str]]
_TIMEOUT_SECONDS = 1
_OFFERED = 200
_SHELL_SAFE = re.compile(r"[\w.:+@/-]+")  # bash puts a name on the command line without quotes


def _completer(path: str, listed: str, field: str, search: str | None = None, **query: object) -> Completer:
    """Makes a completion function. `search` names the API's filter for a prefix."""

    def complete(context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
        from slipstream.cli.support.client import Client

        given = context.params
        # While an option lacks its value, click leaves the arguments unassigned.
        dag_id = given.get("dag_id") or next(iter(context.args), "")
        if "{dag_id}" in path and not _SHELL_SAFE.fullmatch(dag_id):
            return []
        narrowed = {search: typed, "limit": _OFFERED} if search else {}
        try:
            client = Client(Path(given["home"]), given["server_url"], {}, timeout=_TIMEOUT_SECONDS)
            found = client.get(path.format(dag_id=quote(dag_id, safe="")), **query, **narrowed)
        except (SlipstreamError, UnicodeError):
            return []
        offered = (entry[field] for entry in found[listed])
        return [name for name in offered if name.startswith(typed) and _SHELL_SAFE.fullmatch(name)]

    return complete


of_dags = _completer("/dags", "dags", "dag_id", "dag_id_prefix_pattern")
of_tasks = _completer("/dags/{dag_id}/tasks", "tasks", "task_id")
of_runs = _completer(
    "/dags/{dag_id}/dagRuns", "dag_runs", "dag_run_id", "run_id_pattern", order_by="-run_after"
)
of_pools = _completer("/pools", "pools", "name", "pool_name_prefix_pattern")
of_variables = _completer("/variables", "variables", "key", "variable_key_prefix_pattern")
of_connections = _completer("/connections", "connections", "connection_id", "connection_id_prefix_pattern")
