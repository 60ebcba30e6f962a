"""A TCP proxy on loopback that can simulate network failures."""

import contextlib
import re
import select
import socket
import socketserver
import threading
from urllib.parse import unquote, urlsplit


class Wire:
    """A proxy to the database of a private cluster, or to a Slipstream server.

    Clients use `url` in place of the target's.

    Like some proxies, it can hide backends' pids.
    """

    def __init__(self, url, *, hides_pids=False):
        self._hides_pids = hides_pids
        parts = urlsplit(url)
        folder = unquote(parts.netloc.partition("@")[2].rpartition(":")[0])
        self._target = (
            (socket.AF_INET, ("127.0.0.1", parts.port))
            if parts.scheme == "http"
            else (socket.AF_UNIX, f"{folder}/.s.PGSQL.{parts.port}")
        )
        self._open, self._swallowed = set(), set()
        self._swallows_new = self._refuses_new = False
        self._listener = socketserver.ThreadingTCPServer(("127.0.0.1", 0), self._carry)
        self._listener.daemon_threads = True
        port = self._listener.server_address[1]
        through = parts._replace(netloc=f"{parts.username}@127.0.0.1:{port}", query="sslmode=disable")
        self.url = f"http://127.0.0.1:{port}" if parts.scheme == "http" else through.geturl()

    def __enter__(self):
        threading.Thread(target=self._listener.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown()
        self._listener.server_close()
        self.cut()

    def cut(self, *, new_too=False):
        """Closes the open connections, so that both ends notice."""
        self._refuses_new = new_too
        for ends in self._open.copy():
            for end in ends:
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def swallow(self, *, new_too=False):
        """Nothing gets through the connections ever again, and neither end learns if the other closes."""
        self._swallows_new = new_too
        self._swallowed |= self._open.copy()

    def heal(self):
        """Lets new connections through again."""
        self._swallows_new = self._refuses_new = False

    def _carry(self, client, *_):
        with socket.socket(self._target[0]) as server, contextlib.suppress(OSError):
            if self._refuses_new:
                return
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server.connect(self._target[1])
            self._open.add(ends := (client, server))
            if self._swallows_new:
                self._swallowed.add(ends)
            try:
                self._relay(ends)
            finally:
                self._open.discard(ends)
                self._swallowed.discard(ends)

    def _relay(self, ends):
        listening = list(ends)
        while listening:
            for source in select.select(listening, [], [])[0]:
                try:
                    data = source.recv(1 << 16)
                except ConnectionError:
                    data = b""
                if ends in self._swallowed:
                    if not data:
                        listening.remove(source)
                elif data:
                    if self._hides_pids and data.startswith(b"R"):  # the greeting
                        data = re.sub(rb"(?s)(?<=K\0\0\0\x0c)....", b"\x7f\0\0\0", data)
                    ends[source is ends[0]].sendall(data)
                else:
                    return
