"""The file in a server's home that gives local commands the server's URL and a token."""

from pathlib import Path

import msgspec

ACCESS_FILE = "access.json"


class Access(msgspec.Struct):
    url: str
    token: str


def read_access(home: Path) -> Access:
    return msgspec.json.decode((home / ACCESS_FILE).read_bytes(), type=Access)
