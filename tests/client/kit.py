"""Both clients behind one blocking face, and a link that loses answers."""

import asyncio
import contextlib
import inspect
import socket
import socketserver
import threading

from slipstream.client import AsyncClient, AsyncEventStream
from tests.support.proxy import relay

ORDER = """
with DAG("order", max_active_runs=100):
    @task
    def charge(params):
        if "gate" in params:
            gate(params["gate"])
        if params.get("card") == "bad":
            raise ValueError("card declined")
        return {"charged": params.get("amount")}

    charge() >> EmptyOperator(task_id="ship")
"""


class OnLoop:
    """Runs the calls of an AsyncClient or of its stream on a loop in another thread."""

    def __init__(self, inner, loop):
        self._inner, self._loop = inner, loop

    def __getattr__(self, name):
        def call(*args, **kwargs):
            result = getattr(self._inner, name)(*args, **kwargs)
            if inspect.iscoroutine(result):
                result = asyncio.run_coroutine_threadsafe(result, self._loop).result()
            return (
                OnLoop(result, self._loop) if isinstance(result, AsyncClient | AsyncEventStream) else result
            )

        return call

    def __enter__(self):
        return self.__getattr__("__aenter__")()

    def __exit__(self, *error):
        self.__getattr__("__aexit__")(*error)

    def __iter__(self):
        return self

    def __next__(self):
        return self.__getattr__("__anext__")()


@contextlib.contextmanager
def loop_in_thread():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield loop
    finally:
        asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextlib.contextmanager
def losing_answers(server, count):
    """Yields a URL of the server, and its connections so far. The first `count` break once it has answered."""
    connections = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            connections.append(self.client_address)
            with socket.create_connection(("127.0.0.1", server.port)) as upstream:
                if len(connections) > count:
                    return relay(self.request, upstream)
                threading.Thread(target=self.forward, args=[upstream], daemon=True).start()
                upstream.recv(1)
                return self.request.shutdown(socket.SHUT_RDWR)

        def forward(self, upstream):
            with contextlib.suppress(OSError):
                while piece := self.request.recv(1 << 16):
                    upstream.sendall(piece)

    class Listener(socketserver.ThreadingTCPServer):
        daemon_threads = True

    with Listener(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{listener.server_address[1]}", connections
        finally:
            listener.shutdown()
