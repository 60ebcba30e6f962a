"""`slipstream assets`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from slipstream.cli.support import formatting, output, remote
from slipstream.cli.support.output import Json
from slipstream.cli.support.remote import with_client
from slipstream.cli.support.triggering import follow_option, report_triggered
from slipstream.common.errors import NotFoundError, SlipstreamError, did_you_mean

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client


@click.group()
def assets() -> None:
    """List assets, and run the DAGs that make them."""


@assets.command("list")
@remote.columns
@remote.airflow_output
@with_client
def list_assets(client: Client, columns: str | None) -> None:
    """List the assets, with the DAGs that make and await each."""
    found = client.get_all("/assets", "assets", order_by="name")
    output.result(found)
    if columns:
        output.chosen_columns(found, columns)
        return
    output.records({name: asset[name] for name in ("name", "uri", "group", "extra")} for asset in found)
    output.table(["Asset", "URI", "Made by", "Starts", "Last event (UTC)"], map(_row, found))
    if not found:
        output.say("There are no assets.")


def _row(asset: Json) -> list[object]:
    makers, starts = (
        sorted({r["dag_id"] for r in asset[of]}) for of in ("producing_tasks", "scheduled_dags")
    )
    last = formatting.when((asset["last_asset_event"] or {}).get("timestamp"), "UTC")
    return [asset["name"], None if asset["uri"] == asset["name"] else asset["uri"], makers, starts, last]


@assets.command()
@click.option("--name", help="The asset's name.")
@click.option("--uri", help="The asset's URI.")
@follow_option
@remote.airflow_output
@with_client
def materialize(client: Client, name: str | None, uri: str | None, follow: bool) -> None:
    """Trigger the DAG that makes an asset."""
    if not (wanted := name or uri):
        raise click.UsageError("give --name or --uri")
    known = client.get_all("/assets", "assets")
    found = [asset for asset in known if name in (None, asset["name"]) and uri in (None, asset["uri"])]
    if not found:
        advice = "" if name and uri else did_you_mean(wanted, (a["name" if name else "uri"] for a in known))
        raise NotFoundError(f"there is no asset {wanted!r}{' with that URI' if name and uri else advice}")
    if len(found) > 1:
        raise SlipstreamError(f"several assets match {wanted!r}; give both --name and --uri")
    report_triggered(client, client.send("POST", f"/assets/{found[0]['id']}/materialize"), follow=follow)
