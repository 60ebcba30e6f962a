"""What the commands for variables, connections and pools share: export files, and writing many at once."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from slipstream.cli.support import formatting, options, output
from slipstream.cli.support.output import Json
from slipstream.common.errors import SlipstreamError
from slipstream.common.words import counted
from slipstream.store.disk import write_privately

if TYPE_CHECKING:
    from slipstream.cli.support.client import Client
    from slipstream.common.file_formats import Format

STREAM = "-"
file_argument = click.argument("file", type=click.Path(dir_okay=False, allow_dash=True))
verbatim = click.option(
    "--verbatim", is_flag=True, help="Store each *** as it is, and not the secret that it may stand for."
)


class TakesNegatives(click.Command):
    """Reads -1 as an argument, while a misspelt option is still refused."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        guarded = [f"\0{word}" if re.fullmatch(r"-\d*\.?\d+", word) else word for word in args]
        rest = super().parse_args(ctx, guarded)
        ctx.params |= {name: v.removeprefix("\0") for name, v in ctx.params.items() if isinstance(v, str)}
        return rest


def show_values(command: options.F) -> options.F:
    hide = click.option("--hide-sensitive", is_flag=True, help="With --show-values, mask the secrets.")
    return click.option("--show-values", is_flag=True, help="Show real values, secrets included.")(
        hide(command)
    )


def marked(body: Json, *, verbatim: bool) -> Json:
    return body | {"verbatim": True} if verbatim else body


def real(client: Client, collection: str, keys: Sequence[str] | None = None) -> list[Json]:
    """Reads unmasked values, all of them if there are no keys.

    It needs an admin, and the audit log records it.
    """
    found: list[Json] = client.send("POST", f"/exports/{collection}", {"keys": keys})[collection]
    return found


def read(file: str) -> tuple[str, bytes]:
    """Returns the file's name for messages, and its content."""
    from slipstream.common.file_formats import LARGEST_FILE

    try:
        with click.open_file(file, "rb") as opened:
            return "standard input" if file == STREAM else file, opened.read(LARGEST_FILE + 1)
    except OSError as error:
        raise SlipstreamError(f"cannot read {file}: {error.strerror}") from None


def read_value(if_empty: str = "give a VALUE, or pipe one in") -> str:
    """Reads a value from standard input, without the line break that `echo` adds."""
    if sys.stdin.isatty():
        return str(click.prompt("Value", hide_input=True, err=True))
    try:
        value = read(STREAM)[1].decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SlipstreamError("standard input is not UTF-8") from None
    if not value:  # as when a script's unquoted $VALUE is unset
        raise click.UsageError(if_empty)
    return re.sub(r"\r?\n\Z", "", value)


def create(client: Client, noun: str, entities: list[Json], on_existence: str) -> list[str]:
    """Creates all the entities or none. Returns the names of those that were not skipped."""
    action = {"action": "create", "entities": entities, "action_on_existence": on_existence}
    answer = client.send("PATCH", f"/{noun}s", {"actions": [action]})["create"]
    for error in answer["errors"]:
        raise SlipstreamError(f"nothing was imported, as {error['error']}")
    return list(answer["success"])


def report_import(
    noun: str, offered: Sequence[str], imported: Sequence[str], how_to_replace: str = ""
) -> None:
    taken = set(imported)
    skipped = [name for name in offered if name not in taken]
    output.result({"imported": imported, "skipped": skipped})
    output.say(f"Imported {counted(len(imported), noun)}.")
    if skipped:
        kept = f"{counted(len(skipped), f'existing {noun}')} ({formatting.shortened(', '.join(skipped))})"
        output.note(f"Skipped {kept}; {how_to_replace} replaces what exists.")


def format_for(file: str, chosen: Format | None = None, *, may_be_env: bool = False) -> Format:
    from slipstream.common.file_formats import format_named

    file_format = chosen or format_named(file) or "json"
    if file_format == "env" and not may_be_env:
        raise SlipstreamError("a .env file cannot hold these whole; export to .json or .yaml")
    return file_format


def write(file: str, text: str, noun: str, count: int) -> None:
    done = f"Exported {counted(count, noun)}"
    if file in (STREAM, "/dev/stdout"):
        output.exactly(text)
        output.note(f"{done}.")
        return
    try:
        if (path := Path(file)).exists() and not path.is_file():  # a pipe or a device
            path.write_bytes(text.encode())
        else:
            write_privately(path.resolve(), text.encode())
    except OSError as error:
        raise SlipstreamError(f"cannot write {file}: {error.strerror}") from None
    output.result({"file": file, "exported": count})
    output.say(f"{done} to {file}.")
