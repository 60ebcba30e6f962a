"""The UI's files, held in memory under a path that changes with their content, so browsers keep them."""

import gzip
import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

_FOLDER = Path(__file__).with_name("static")
_MEDIA = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
STYLES = "styles.css"


class File(NamedTuple):
    media_type: str
    content: bytes


class Bundle(NamedTuple):
    digest: str
    files: dict[str, File]


@cache
def bundle() -> Bundle:
    """The style sheets are joined, in the order of their names."""
    contents = {STYLES: b""}
    for path in sorted(_FOLDER.rglob("*")):
        if path.suffix == ".css":
            contents[STYLES] += path.read_bytes()
        elif path.suffix in _MEDIA:
            contents[path.relative_to(_FOLDER).as_posix()] = path.read_bytes()
    digest = hashlib.sha256(b"".join(name.encode() + content for name, content in contents.items()))
    files = {name: File(_MEDIA[Path(name).suffix], content) for name, content in contents.items()}
    return Bundle(digest.hexdigest()[:12], files)


@cache
def compressed(name: str) -> bytes:
    return gzip.compress(bundle().files[name].content)
