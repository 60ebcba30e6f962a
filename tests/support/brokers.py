"""Real Redis and RabbitMQ servers on loopback. Each keeps its port when it is killed and started again."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import kombu
import pytest

from slipstream.executors.broker import queue_named
from tests.support.server import free_port, is_alive, process_tree, until

PASSWORD = "broker-password-for-tests"
_RABBITMQ = "/usr/lib/rabbitmq/bin/rabbitmq-server"  # the one on the PATH changes to the system's account


class _Broker:
    program: str

    def __init__(self, folder):
        if not shutil.which(self.program):
            pytest.skip(f"{Path(self.program).name} is not installed")
        self.folder = folder / type(self).__name__.lower()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.output = self.folder / "output.log"
        self.port = free_port()
        self.process = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.process = self._launch()
        until(self._listens, "the broker")
        return self

    def kill(self):
        """Kills the broker's processes at once, as a power cut would."""
        if self.process:
            pids = self._signal(signal.SIGKILL)
            self.process.wait()
            until(lambda: not any(map(is_alive, pids)), "the broker to end")
            self.process = None

    @contextlib.contextmanager
    def frozen(self):
        """Its connections stay open, and nothing answers."""
        self._signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(signal.SIGCONT)

    def waiting(self, queue):
        """How many messages of one of our queues no worker holds."""
        with kombu.Connection(self.url) as connection:
            return queue_named(queue)(connection.default_channel).queue_declare().message_count

    def _signal(self, number):
        pids = process_tree(self.process.pid)
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        return pids

    def _spawn(self, *command, **options):
        with self.output.open("ab") as output:
            return subprocess.Popen(
                command, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
            )

    def _listens(self):
        assert self.process.poll() is None, self.output.read_text()
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


class Redis(_Broker):
    """It saves nothing, so a kill loses every message."""

    program = "redis-server"

    @property
    def url(self):
        return f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"

    def _launch(self):
        address = ("--bind", "127.0.0.1", "--port", str(self.port))
        return self._spawn(self.program, *address, "--save", "", "--requirepass", PASSWORD)


class RabbitMQ(_Broker):
    """It has a port mapper of its own, since Erlang would leave a shared one running."""

    program = _RABBITMQ
    _mapper = None

    @property
    def url(self):
        return f"amqp://tests:{PASSWORD}@127.0.0.1:{self.port}//"

    def __exit__(self, *_):
        self.kill()
        if self._mapper:
            self._mapper.kill()
            self._mapper.wait()

    def _launch(self):
        if not self._mapper:
            self._mapper_port = str(free_port())
            self._mapper = self._spawn("epmd", "-address", "127.0.0.1", "-port", self._mapper_port)
        (self.folder / "plugins").write_text("[].")
        (self.folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\ndefault_user = tests\ndefault_pass = {PASSWORD}\n"
        )
        # Without the last three, Erlang's idle threads spin.
        flags = "-kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none"
        environment = {
            "HOME": self.folder,
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": self._mapper_port,
            "RABBITMQ_NODENAME": "tests@localhost",
            "RABBITMQ_DIST_PORT": free_port(),
            "RABBITMQ_CONFIG_FILE": self.folder / "rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.folder / "plugins",
            "RABBITMQ_MNESIA_BASE": self.folder / "data",
            "RABBITMQ_LOG_BASE": self.folder / "logs",
            "RABBITMQ_PID_FILE": self.folder / "pid",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": flags,
        }
        variables = {name: str(value) for name, value in environment.items()}
        return self._spawn(self.program, env=os.environ | variables)
