"""`ObjectStoragePath`: universal-pathlib's paths, with their credentials in a connection."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, Self
from urllib.parse import urlsplit

try:
    import fsspec
    from upath.extensions import ProxyUPath
except ImportError as error:
    raise ImportError("ObjectStoragePath needs a library: pip install 'universal-pathlib>=0.3.1'") from error

# These stores' connections are read by their provider packages.
_PROVIDERS = {
    **dict.fromkeys(["s3", "s3a", "s3n"], "amazon.aws.fs.s3"),
    **dict.fromkeys(["gs", "gcs"], "google.cloud.fs.gcs"),
    **dict.fromkeys(["abfs", "abfss", "adl"], "microsoft.azure.fs.adls"),
}


@cache
def _filesystem(protocol: str, conn_id: str) -> Any:
    if protocol in _PROVIDERS:
        return import_module(f"airflow.providers.{_PROVIDERS[protocol]}").get_fs(conn_id)
    from slipstream.sdk.connections import Connection

    found = Connection.get(conn_id)
    fields = {"host": found.host, "port": found.port, "username": found.login, "password": found.password}
    return fsspec.filesystem(protocol, **{name: v for name, v in fields.items() if v} | found.extra_dejson)


def forget_connections() -> None:
    _filesystem.cache_clear()


class _Connected:
    """A lazy proxy for a file system, so that a path at a DAG file's top level reads no connection."""

    def __init__(self, protocol: str, conn_id: str) -> None:
        self._store = protocol, conn_id

    def __getattr__(self, name: str) -> Any:
        return getattr(_filesystem(*self._store), name)


class ObjectStoragePath(ProxyUPath):
    """The connection is given as `conn_id`, or in the URL, as in `s3://conn_id@bucket/key`."""

    __version__ = 1
    conn_id: str | None = None

    def __init__(
        self, *args: Any, protocol: str | None = None, conn_id: str | None = None, **options: Any
    ) -> None:
        if args and isinstance(args[0], ObjectStoragePath):
            conn_id, args = conn_id or args[0].conn_id, (args[0].__wrapped__, *args[1:])
        elif args and isinstance(args[0], str) and "@" in urlsplit(args[0]).netloc:
            named = urlsplit(args[0]).netloc.rpartition("@")[0]
            conn_id, args = conn_id or named or None, (args[0].replace(f"{named}@", "", 1), *args[1:])
        super().__init__(*args, protocol=protocol, **options)
        self._connect(conn_id)

    def _connect(self, conn_id: str | None) -> Self:
        self.conn_id = conn_id
        if conn_id and self.protocol not in ("", "file", "local"):
            self.__wrapped__._fs_cached = _Connected(self.protocol, conn_id)
        return self

    def _from_upath(self, upath: Any, /) -> Self:  # type: ignore[override]
        """Every path that is derived from this one keeps its connection."""
        return upath if isinstance(upath, type(self)) else super()._from_upath(upath)._connect(self.conn_id)

    @property
    def fs(self) -> Any:
        system = super().fs
        return _filesystem(self.protocol, self.conn_id) if isinstance(system, _Connected) else system

    @property
    def bucket(self) -> str:
        return self._url.netloc

    container = bucket

    @property
    def key(self) -> str:
        return self._url.path.lstrip("/")

    @property
    def namespace(self) -> str:
        return f"{self.protocol}://{self.bucket}" if self.bucket else self.protocol

    def samestore(self, other: object) -> bool:
        return isinstance(other, ObjectStoragePath) and (self.protocol, self.conn_id) == (
            other.protocol,
            other.conn_id,
        )

    def size(self) -> int:
        return int(self.fs.size(self.path))

    def checksum(self) -> int:
        return int(self.fs.checksum(self.path))

    def ukey(self) -> str:
        return str(self.fs.ukey(self.path))

    def read_block(self, offset: int, length: int, delimiter: bytes | None = None) -> bytes:
        return bytes(self.fs.read_block(self.path, offset, length, delimiter))

    def sign(self, expiration: int = 100, **options: Any) -> str:
        return str(self.fs.sign(self.path, expiration=expiration, **options))

    def copy(self, dst: Any, recursive: bool = False, **options: Any) -> Self:  # type: ignore[override]
        """As in Airflow, a file that is copied to a folder lands inside it."""
        target = type(self)(dst)
        if target.is_dir() and self.is_file():
            target /= self.name
        self.__wrapped__.copy(target.__wrapped__, **options)
        return target

    def move(self, path: Any, recursive: bool = False, **options: Any) -> Self:  # type: ignore[override]
        target = self.copy(path, **options)
        self.fs.rm(self.path, recursive=True)
        return target

    def replace(self, target: Any) -> Self:
        return self.rename(target)

    def serialize(self) -> dict[str, Any]:
        return {"path": str(self.__wrapped__), "conn_id": self.conn_id, "kwargs": dict(self.storage_options)}

    @classmethod
    def deserialize(cls, data: dict[str, Any], version: int) -> Self:
        return cls(data["path"], conn_id=data["conn_id"], **data["kwargs"])

    def _sdk_rendered(self, render: Callable[[str], str]) -> Self:
        """The path with its templates rendered, for a template field."""
        data = self.serialize()
        return self.deserialize(data | {"path": render(data["path"])}, 1) if "{" in data["path"] else self

    def __reduce__(self) -> tuple[Any, ...]:
        return self.deserialize, (self.serialize(), self.__version__)

    def __str__(self) -> str:
        return (
            f"{self.protocol}://{self.conn_id}@{self.path}"
            if self.protocol and self.conn_id
            else super().__str__()
        )
