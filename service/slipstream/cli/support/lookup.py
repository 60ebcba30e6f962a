"""Finding DAGs and runs in the ways that Airflow's commands name them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from slipstream.cli.support import completion_names
from slipstream.cli.support.output import Json
from slipstream.cli.support.remote import matching
from slipstream.common.api_paths import dag_path, run_path
from slipstream.common.dates import parse_when
from slipstream.common.errors import NotFoundError, SlipstreamError

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client

run_or_date = click.argument("run_or_date", metavar="RUN", shell_complete=completion_names.of_runs)


def dags_matching(client: Client, pattern: str) -> list[Json]:
    found = {dag["dag_id"]: dag for dag in client.get_all("/dags", "dags")}
    return [found[dag_id] for dag_id in matching(pattern, found, "DAG")]


def find_run(client: Client, dag_id: str, run_or_date: str) -> Json:
    """Finds a run by its id, or else by its logical date."""
    try:
        return client.get(run_path(dag_id, run_or_date))
    except NotFoundError as no_such_id:
        try:
            date = parse_when(run_or_date, client.get(dag_path(dag_id))["timezone"]).isoformat()
        except ValueError:
            raise no_such_id from None
    dated = client.get(f"{dag_path(dag_id)}/dagRuns", logical_date_gte=date, logical_date_lte=date)[
        "dag_runs"
    ]
    if not dated:
        raise NotFoundError(f"{dag_id} has no run with the logical date {date}")
    if len(dated) > 1:
        raise SlipstreamError(
            f"several runs have that date; name one: {', '.join(r['dag_run_id'] for r in dated)}"
        )
    return dict(dated[0])
