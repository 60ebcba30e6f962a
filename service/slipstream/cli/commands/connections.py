"""`slipstream connections`."""

from __future__ import annotations

import json
import sys
from typing import TYPE_CHECKING

import click
import msgspec

from slipstream.cli.support import completion_names, editing, import_export, output, remote
from slipstream.cli.support.output import Json, say
from slipstream.cli.support.remote import named_path, with_client
from slipstream.common import export_files, file_formats
from slipstream.common.connections import FIELDS, uri_of
from slipstream.common.errors import SlipstreamError
from slipstream.common.masking import MASK, structure_of

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client

_conn_id = click.argument("conn_id", shell_complete=completion_names.of_connections)
_color = click.option("--color", hidden=True, expose_value=False)  # Airflow's flag; nothing here is coloured


@click.group()
def connections() -> None:
    """Add, test, import and export connections."""


@connections.command("list")
@click.option("--conn-id", shell_complete=completion_names.of_connections, help="Only this one.")
@import_export.show_values
@remote.airflow_output
@with_client
def list_connections(client: Client, conn_id: str | None, show_values: bool, hide_sensitive: bool) -> None:
    """List the connections, with secrets masked."""
    if show_values and not hide_sensitive:
        found = import_export.real(client, "connections", [conn_id] if conn_id else None)
    elif conn_id:
        found = [client.get(named_path("connections", conn_id))]
    else:
        found = client.get_all("/connections", "connections", order_by="connection_id")
    output.result(found)
    output.records(map(_record, found))
    fields = ["conn_type", "host", "port", "schema", "login", "description"]
    fields += ["password", "extra"] if show_values else []
    output.table(
        ["Connection", *map(_label, fields)], ([c["connection_id"], *(c[f] for f in fields)] for c in found)
    )
    if not found:
        say("There are no connections.")


def _label(field: str) -> str:
    return field.removeprefix("conn_").capitalize()


def _record(connection: Json) -> Json:
    return {
        "conn_id": connection["connection_id"],
        **{field: connection[field] for field in FIELDS if field != "extra"},
        "extra_dejson": structure_of(connection["extra"] or "") or {},
        "get_uri": uri_of(connection).replace("%2A" * len(MASK), MASK),
    }


@connections.command()
@_conn_id
@click.option("--show-values", is_flag=True, help="Show secrets in the table too.")
@_color
@remote.airflow_output
@with_client
def get(client: Client, conn_id: str, show_values: bool) -> None:
    """Show a connection. Secrets are masked in the table, and real with --json or --output."""
    if show_values or not output.is_for_people():
        (connection,) = import_export.real(client, "connections", [conn_id])
    else:
        connection = client.get(named_path("connections", conn_id))
    output.result(connection)
    output.records([_record(connection)])
    output.facts([("Connection", conn_id), *((_label(field), connection[field]) for field in FIELDS)])


@connections.command()
@click.argument("conn_id")
@click.option("--conn-uri", "uri", metavar="URI", help="The whole connection; - reads standard input.")
@click.option("--conn-json", "as_object", metavar="JSON", help="The same, as an object.")
@click.option("--conn-type", "conn_type", help="Such as postgres or http.")
@click.option("--conn-host", "host")
@click.option("--conn-port", "port")
@click.option("--conn-login", "login")
@click.option("--conn-password", "password")
@click.option("--conn-schema", "schema")
@click.option("--conn-extra", "extra", metavar="JSON")
@click.option("--conn-description", "description")
@import_export.verbatim
@with_client
def add(
    client: Client, conn_id: str, uri: str | None, as_object: str | None, verbatim: bool, **fields: str | None
) -> None:
    """Add a connection. Single fields take the place of those in --conn-uri or --conn-json."""
    if uri and as_object:
        raise click.UsageError("give either --conn-uri or --conn-json")
    if not (uri or as_object or fields["conn_type"]):
        raise click.UsageError("give --conn-uri, --conn-json or --conn-type")
    uri, as_object = (
        import_export.read_value() if text == import_export.STREAM else text for text in (uri, as_object)
    )
    try:
        whole = file_formats.read_json(as_object) if as_object else {"uri": uri}
        if not isinstance(whole, dict):
            raise ValueError("--conn-json must be an object")
        given = {field: value for field, value in fields.items() if value is not None}
        connection = export_files.connection_of(conn_id, whole | given)
    except (ValueError, RecursionError) as error:
        raise SlipstreamError(f"connection {conn_id!r}: {error}") from None
    body = import_export.marked({"connection_id": conn_id, **connection}, verbatim=verbatim)
    output.result(client.send("POST", "/connections", body))
    say(f"Added the {connection['conn_type']} connection {conn_id}.")


@connections.command()
@_conn_id
@remote.with_client_only
def edit(client: Client, conn_id: str) -> None:
    """Edit a connection's real values in $EDITOR, unless somebody else changes it meanwhile."""
    connection, etag = client.read_to_edit("connections", conn_id)
    # The extra is there as an object, in the very text in which it is stored.
    before = {field: json.dumps(connection[field], ensure_ascii=False) for field in FIELDS}
    before["extra"] = (connection["extra"] or "null").strip()

    def save(text: str) -> None:
        try:
            typed = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        except (msgspec.DecodeError, RecursionError) as error:
            raise SlipstreamError(f"a connection must be a JSON object: {error}") from None
        after = dict.fromkeys(FIELDS, "null") | {field: bytes(raw).decode() for field, raw in typed.items()}
        changes = {
            field: value if field == "extra" and value.startswith("{") else json.loads(value)
            for field, value in after.items()
            if value != before.get(field)
        }
        client.send("PATCH", named_path("connections", conn_id), changes | {"verbatim": True}, if_match=etag)

    lines = ",\n".join(f'  "{field}": {value}' for field, value in before.items())
    editing.edit(f"the connection {conn_id}", f"{{\n{lines}\n}}\n", ".json", save)


@connections.command()
@_conn_id
@_color
@with_client
def delete(client: Client, conn_id: str) -> None:
    """Delete a connection."""
    client.send("DELETE", named_path("connections", conn_id))
    output.result({"deleted": conn_id})
    say(f"Deleted the connection {conn_id}.")


@connections.command()
@_conn_id
@with_client
def test(client: Client, conn_id: str) -> None:
    """Try a connection from the server, with its provider's hook. Exits with 1 if it does not work."""
    outcome = client.send("POST", "/connections/test", client.get(named_path("connections", conn_id)))
    output.result(outcome)
    say(*f"{conn_id} {'works' if outcome['status'] else 'does not work'}: {outcome['message']}".splitlines())
    if not outcome["status"]:
        sys.exit(1)


@connections.command("import")
@import_export.file_argument
@click.option("--overwrite", is_flag=True, help="Replace those that exist. By default they are skipped.")
@import_export.verbatim
@with_client
def import_connections(client: Client, file: str, overwrite: bool, verbatim: bool) -> None:
    """Import all the connections of a JSON, YAML or .env file, or none. - is standard input."""
    found = export_files.connections_in(*import_export.read(file))
    bodies = [
        import_export.marked({"connection_id": conn_id, **fields}, verbatim=verbatim)
        for conn_id, fields in found.items()
    ]
    imported = import_export.create(client, "connection", bodies, "overwrite" if overwrite else "skip")
    import_export.report_import("connection", [*found], imported, "--overwrite")


@connections.command()
@import_export.file_argument
@click.option(
    "--file-format",
    "--format",
    type=click.Choice(["json", "yaml", "env"], case_sensitive=False),
    help="By default the file's name decides, or else it is JSON.",
)
@click.option(
    "--serialization-format",
    type=click.Choice(["uri", "json"]),
    help="Of the values in a .env file. By default URIs, which hold no description.",
)
@with_client
def export(
    client: Client, file: str, file_format: file_formats.Format | None, serialization_format: str | None
) -> None:
    """Write the real values to a file that only you can read. - is standard output."""
    file_format = import_export.format_for(file, file_format, may_be_env=True)
    if serialization_format and file_format != "env":
        raise click.UsageError("--serialization-format is only for a .env file")
    found = {each["connection_id"]: each for each in import_export.real(client, "connections")}
    as_uris = file_format == "env" and serialization_format != "json"
    import_export.write(
        file, export_files.connections_file(found, file_format, as_uris=as_uris), "connection", len(found)
    )
    if as_uris:
        output.note(
            "A URI loses the description and the host's capitals; --serialization-format json keeps all."
        )
