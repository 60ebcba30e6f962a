"""Editing a stored text in the user's own editor."""

import os
import re
import tempfile
from collections.abc import Callable

import click

from slipstream.cli.support.output import say
from slipstream.common.errors import SlipstreamError


def edit(what: str, text: str, extension: str, save: Callable[[str], object]) -> None:
    """Opens the text in the editor and saves the result.

    If saving fails, as when somebody else has changed it first, the edited text is kept in a private file.
    """
    # As bytes, since click would change the line breaks of text.
    typed = click.edit(text.encode(), extension=extension, require_save=False) or b""
    if not text.endswith("\n"):  # most editors add one
        typed = re.sub(rb"\r?\n\Z", b"", typed)
    if typed == text.encode():
        say("Nothing was changed.")
        return
    try:
        save(typed.decode())
    except (SlipstreamError, UnicodeDecodeError) as error:
        descriptor, path = tempfile.mkstemp(extension, "slipstream-")
        with os.fdopen(descriptor, "wb") as file:
            file.write(typed)
        raise SlipstreamError(f"{error}. Your text, with its secrets, is in {path}") from None
    say(f"Saved {what}.")
