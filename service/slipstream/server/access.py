"""What a server leaves in its home for the commands that run beside it."""

from pathlib import Path

import msgspec

ACCESS_FILE = "access.json"


class Access(msgspec.Struct):
    url: str
    token: str


def read_access(home: Path) -> Access:
    return msgspec.json.decode((home / ACCESS_FILE).read_bytes(), type=Access)
