"""`slipstream pools`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import click

from slipstream.cli.support import completion_names, formatting, import_export, output, remote
from slipstream.cli.support.output import Json, say
from slipstream.cli.support.remote import named_path, with_client
from slipstream.common import export_files
from slipstream.common.errors import SlipstreamError

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client

_pool = click.argument("name", metavar="POOL", shell_complete=completion_names.of_pools)


@click.group()
def pools() -> None:
    """Set, import and export pools, which limit how many tasks run at once."""


def _show(found: list[Json]) -> None:
    output.records(map(_record, found))
    output.table(["Pool", "Slots", "In use", "Waiting", "Description"], map(_row, found))


def _record(pool: Json) -> Json:
    return {"pool": pool["name"]} | {
        name: pool[name] for name in ("slots", "description", "include_deferred")
    }


def _row(pool: Json) -> list[object]:
    slots = "no limit" if pool["slots"] < 0 else pool["slots"]
    return [pool["name"], slots, pool["occupied_slots"], pool["scheduled_slots"], pool["description"]]


@pools.command("list")
@remote.airflow_output
@with_client
def list_pools(client: Client) -> None:
    """List the pools, and the use of their slots."""
    found = client.get_all("/pools", "pools")
    output.result(found)
    _show(found)


@pools.command()
@_pool
@remote.airflow_output
@with_client
def get(client: Client, name: str) -> None:
    """Show a pool."""
    pool = client.get(named_path("pools", name))
    output.result(pool)
    _show([pool])


@pools.command("set", cls=import_export.TakesNegatives)
@_pool
@click.argument("slots")
@click.argument("description", required=False)
# Airflow's flag; the server explains why it is refused.
@click.option("--include-deferred", is_flag=True, hidden=True)
@remote.airflow_output
@with_client
def set_pool(client: Client, name: str, slots: str, description: str | None, include_deferred: bool) -> None:
    """Create or change a pool. -1 slots is no limit."""
    if not re.fullmatch(r"-1|[0-9]{1,9}", slots):
        raise click.UsageError("SLOTS must be a whole number, or -1 for no limit")
    body = {"name": name, "slots": int(slots), "include_deferred": include_deferred}
    import_export.create(
        client, "pool", [body if description is None else body | {"description": description}], "overwrite"
    )
    pool = client.get(named_path("pools", name))
    output.result(pool)
    _show([pool])


@pools.command()
@_pool
@remote.airflow_output
@with_client
def delete(client: Client, name: str) -> None:
    """Delete a pool. Tasks that name it wait until it exists again."""
    pool = client.get(named_path("pools", name))
    client.send("DELETE", named_path("pools", name))
    output.result({"deleted": name})
    output.records([_record(pool)])
    say(f"Deleted the pool {name}.")


@pools.command("import")
@import_export.file_argument
@click.option(
    "--ignore-include-deferred",
    is_flag=True,
    help="Accept that deferred tasks will hold no slot of any pool.",
)
@with_client
def import_pools(client: Client, file: str, ignore_include_deferred: bool) -> None:
    """Create or change all the pools of a JSON or YAML file, or none. - is standard input."""
    found = export_files.pools_in(*import_export.read(file))
    counting = [name for name, pool in found.items() if pool.include_deferred]
    if counting and not ignore_include_deferred:
        raise SlipstreamError(
            "nothing was imported, as include_deferred is set for "
            f"{formatting.shortened(', '.join(counting))}. "
            "Here a task that waits holds no slot, so more could wait at once than in Airflow; "
            "add --ignore-include-deferred to accept that"
        )
    bodies = [{"name": name, "slots": p.slots, "description": p.description} for name, p in found.items()]
    import_export.report_import("pool", [*found], import_export.create(client, "pool", bodies, "overwrite"))


@pools.command()
@import_export.file_argument
@with_client
def export(client: Client, file: str) -> None:
    """Write the pools to a JSON or YAML file. - is standard output."""
    file_format = import_export.format_for(file)
    found = {
        p["name"]: export_files.Pool(p["slots"], p["description"]) for p in client.get_all("/pools", "pools")
    }
    import_export.write(file, export_files.pools_file(found, file_format), "pool", len(found))
