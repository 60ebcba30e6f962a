"""Copies an attempt's log from the worker's home to the server's, as it grows."""

import asyncio
import contextlib
from pathlib import Path

from slipstream.common.ids import log_path
from slipstream.protocol import remote
from slipstream.worker.server_client import TooLargeError, Uplink

PIECE_BYTES = 1 << 19  # many proxies take no more than 1 MB
LAST_PIECE_BYTES = 1 << 16
POLL_SECONDS = 0.25


class LogCopy:
    def __init__(self, uplink: Uplink, home: Path, worker: str, attempt: str) -> None:
        self._uplink, self._worker, self._attempt = uplink, worker, attempt
        self.path = home / "logs" / log_path(attempt)
        self._sent = 0
        self._following = asyncio.create_task(self._follow())

    async def rest(self) -> tuple[int, bytes]:
        """For a finished log, send everything except a short last piece, and return that piece with its
        offset.
        """
        self.abandon()
        while len(piece := self._read()) > LAST_PIECE_BYTES:
            if not await self._send(piece):
                return 0, b""
        return self._sent, piece

    def rewind(self, stored: int) -> None:
        self._sent = stored

    def abandon(self) -> None:
        self._following.cancel()

    async def _follow(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            while (lines := b"".join(self._read().rpartition(b"\n")[:2])) and await self._send(lines):
                if len(lines) < PIECE_BYTES / 2:
                    break

    def _read(self) -> bytes:
        with contextlib.suppress(OSError), self.path.open("rb") as file:
            file.seek(self._sent)
            return file.read(PIECE_BYTES)
        return b""

    async def _send(self, piece: bytes) -> bool:
        sending = remote.Log(worker=self._worker, attempt=self._attempt, offset=self._sent, data=piece)
        with contextlib.suppress(TooLargeError):
            if (stored := await self._uplink.ask(sending, int | None)) is not None:
                self._sent = stored
                return True
        return False
