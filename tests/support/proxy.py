"""A small reverse proxy on loopback, which rewrites requests as nginx does and passes websockets through."""

import contextlib
import select
import socket
import socketserver
import threading


@contextlib.contextmanager
def proxy(port, upstream_port, *, strip="", scheme="http"):
    """It takes `strip` off each path, names the upstream in Host, and adds the X-Forwarded-* headers."""

    class Handler(socketserver.StreamRequestHandler):
        rbufsize = 0

        def handle(self):
            method, target, version = self.rfile.readline().decode().split()
            lines = iter(lambda: self.rfile.readline().decode().rstrip(), "")
            headers = {name.title(): value for name, _, value in (line.partition(": ") for line in lines)}
            hops = filter(None, [headers.get("X-Forwarded-For"), self.client_address[0]])
            headers |= {
                "X-Forwarded-For": ", ".join(hops),
                "X-Forwarded-Host": headers["Host"],
                "X-Forwarded-Proto": scheme,
                "Host": f"127.0.0.1:{upstream_port}",
                "Connection": "upgrade" if "Upgrade" in headers else "close",
            }
            head = [f"{method} {target.removeprefix(strip) or '/'} {version}"]
            head += [f"{name}: {value}" for name, value in headers.items()]
            with socket.create_connection(("127.0.0.1", upstream_port)) as upstream:
                upstream.sendall("\r\n".join([*head, "", ""]).encode())
                relay(self.connection, upstream)

    class Listener(socketserver.ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True

    with Listener(("127.0.0.1", port), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        try:
            yield
        finally:
            listener.shutdown()


def relay(one, other):
    with contextlib.suppress(ConnectionError):
        while True:
            for source in select.select([one, other], [], [])[0]:
                if not (data := source.recv(1 << 16)):
                    return
                (other if source is one else one).sendall(data)
