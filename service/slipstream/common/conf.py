"""Validates a run's conf and note.

A conf is checked as text, since parsing it can make millions of objects.
"""

import json
from array import array
from itertools import accumulate

from slipstream.common import limits
from slipstream.common.errors import InvalidError

TOO_DEEP = f"it is nested more than {limits.NESTING} deep; flatten it"
TRUST_VARIABLE = "SLIPSTREAM_TRUST_TRIGGER_TEXT"  # how tasks and parses learn of --trust-trigger-text

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes: +1 to open, -1 to close
_UNSTRUCTURED = bytes(set(range(256)) - set(b'"[]{}'))
_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_OVERLONG_NUMBER = b"0" * 4301  # which Python refuses to read
_CHUNK_BYTES = 1 << 16  # other threads can run between two chunks


def check_text(field: str, text: str) -> None:
    """Refuse well-formed JSON that is no object, or is past a limit."""
    data = text.encode()
    if not data.startswith(b"{"):
        raise InvalidError(field, "it must be a JSON object")
    if len(data) > limits.CONF_BYTES:
        raise InvalidError(
            field,
            f"it is over the limit of {limits.CONF_BYTES // limits.MB} MB as JSON;"
            " store the data elsewhere, and pass its address",
        )
    if depth_of(data) > limits.NESTING:
        raise InvalidError(field, TOO_DEEP)
    if _OVERLONG_NUMBER in data.translate(_AS_ZEROS):  # it may be inside a string
        try:
            json.loads(text)
        except ValueError:
            raise InvalidError(field, "it holds a number of over 4,300 digits; send that as text") from None


def check_note(field: str, note: str | None) -> None:
    if note and len(note) > limits.NOTE_LENGTH:
        raise InvalidError(field, f"it is over the limit of {limits.NOTE_LENGTH:,} characters; shorten it")


def depth_of(data: bytes) -> int:
    """How deep the arrays and objects of well-formed JSON are nested."""
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _UNSTRUCTURED)
    deepest = depth = in_string = 0
    for start in range(0, len(marks), _CHUNK_BYTES):
        pieces = marks[start : start + _CHUNK_BYTES].split(b'"')
        depths = list(accumulate(array("b", b"".join(pieces[in_string::2])), initial=depth))
        deepest, depth = max(deepest, max(depths)), depths[-1]
        in_string = (in_string + len(pieces) - 1) % 2
    return deepest
