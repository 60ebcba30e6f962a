"""`slipstream variables`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import click

from slipstream.cli.support import completion_names, editing, formatting, import_export, output, remote
from slipstream.cli.support.output import say
from slipstream.cli.support.remote import named_path, with_client, with_client_only
from slipstream.common import export_files
from slipstream.common.errors import NotFoundError, SlipstreamError
from slipstream.common.masking import MASK, structure_of

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client

_key = click.argument("key", shell_complete=completion_names.of_variables)


@click.group()
def variables() -> None:
    """Read, set, import and export variables."""


@variables.command("list")
@import_export.show_values
@remote.airflow_output
@with_client
def list_variables(client: Client, show_values: bool, hide_sensitive: bool) -> None:
    """List the variables, with secrets masked."""
    if show_values and not hide_sensitive:
        found = import_export.real(client, "variables")
    else:
        found = client.get_all("/variables", "variables", order_by="key")
    output.result(found)
    output.records(
        {"key": each["key"]} | ({"val": MASK if hide_sensitive else each["value"]} if show_values else {})
        for each in found
    )
    shown = str if show_values else formatting.shortened
    output.table(
        ["Key", "Value", "Description"], ([v["key"], shown(v["value"]), v["description"]] for v in found)
    )
    if not found:
        say("There are no variables.")


@variables.command()
@_key
@click.option("--default", "-d", metavar="VALUE", help="Print this if there is no such variable.")
@click.option("--json", "-j", "is_json", is_flag=True, help="Fail unless the value is JSON.")
@with_client_only
def get(client: Client, key: str, default: str | None, is_json: bool) -> None:
    """Print a variable's real value."""
    try:
        value = client.get(named_path("variables", key))["value"]
    except NotFoundError:
        if default is None:
            raise
        output.exactly(f"{default}\n")
        return
    if MASK in value:
        value = import_export.real(client, "variables", [key])[0]["value"]
    if is_json:
        try:
            decoded = json.loads(value)
        except (ValueError, RecursionError):
            raise SlipstreamError(f"the value of {key!r} is not JSON") from None
        value = decoded if isinstance(decoded, str) else value
    output.exactly(f"{value}\n")


@variables.command("set", cls=import_export.TakesNegatives)
@_key
@click.argument("value", required=False)
@click.option("--description", help="By default it stays as it is.")
@click.option("--json", "-j", "as_json_text", is_flag=True, help="Store it as a JSON string, in quotes.")
@import_export.verbatim
@with_client_only
def set_variable(
    client: Client, key: str, value: str | None, description: str | None, as_json_text: bool, verbatim: bool
) -> None:
    """Create or change a variable.

    Without VALUE it is read from standard input, which keeps it out of the shell's history.
    """
    if value is None:
        value = import_export.read_value()
    variable = export_files.Variable(json.dumps(value) if as_json_text else value, description)
    import_export.create(client, "variable", [_body(key, variable, verbatim)], "overwrite")
    say(f"Set the variable {key}.")


def _body(key: str, variable: export_files.Variable, verbatim: bool) -> output.Json:
    described = {} if variable.description is None else {"description": variable.description}
    return import_export.marked({"key": key, "value": variable.value, **described}, verbatim=verbatim)


@variables.command()
@_key
@with_client_only
def edit(client: Client, key: str) -> None:
    """Edit a variable's real value in $EDITOR, unless somebody else changes it meanwhile."""
    variable, etag = client.read_to_edit("variables", key)

    def save(text: str) -> None:
        client.send("PATCH", named_path("variables", key), {"value": text, "verbatim": True}, if_match=etag)

    extension = ".txt" if structure_of(variable["value"]) is None else ".json"
    editing.edit(f"the variable {key}", variable["value"], extension, save)


@variables.command()
@_key
@with_client
def delete(client: Client, key: str) -> None:
    """Delete a variable."""
    client.send("DELETE", named_path("variables", key))
    output.result({"deleted": key})
    say(f"Deleted the variable {key}.")


@variables.command("forget-secret")
@with_client
def forget_secret(client: Client) -> None:
    """Stop masking a value that was once a secret, of a variable, a connection or a task.

    The value is read from standard input.
    """
    answer = client.send("POST", "/secrets/forget", {"value": import_export.read_value("pipe the value in")})
    if answer["result"] != "forgotten":
        raise SlipstreamError(answer["message"])
    output.result(answer)
    say(answer["message"])


@variables.command("import")
@import_export.file_argument
@click.option(
    "--action-on-existing-key",
    "-a",
    "on_existence",
    type=click.Choice(["overwrite", "fail", "skip"]),
    default="overwrite",
    show_default=True,
    help="What to do about a variable that exists.",
)
@import_export.verbatim
@with_client
def import_variables(client: Client, file: str, on_existence: str, verbatim: bool) -> None:
    """Import all the variables of a JSON, YAML or .env file, or none. - is standard input."""
    found = export_files.variables_in(*import_export.read(file))
    imported = import_export.create(
        client, "variable", [_body(*each, verbatim) for each in found.items()], on_existence
    )
    import_export.report_import("variable", [*found], imported, "-a overwrite")


@variables.command()
@import_export.file_argument
@click.option("--no-descriptions", is_flag=True, help="For Airflow 2, which would take them for values.")
@with_client
def export(client: Client, file: str, no_descriptions: bool) -> None:
    """Write the real values to a JSON or YAML file that only you can read. - is standard output."""
    file_format = import_export.format_for(file)
    found = {
        each["key"]: export_files.Variable(each["value"], None if no_descriptions else each["description"])
        for each in import_export.real(client, "variables")
    }
    import_export.write(file, export_files.variables_file(found, file_format), "variable", len(found))
