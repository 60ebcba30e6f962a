"""Two servers on one home and one Postgres, restarted as an init system would, and the faults to inject."""

import contextlib
import http.client
import os
import shutil
import signal
import threading
import time
import warnings
from pathlib import Path

import asyncpg

from slipstream.protocol.wire import SOCKET_NAME
from slipstream.store.cluster.private import data_folder
from tests.support import commits
from tests.support.clocks import WallClock
from tests.support.disks import MountError, small_disk
from tests.support.server import Server, free_port, is_alive, process_tree, until
from tests.support.wire import Wire

UNREACHABLE = (OSError, http.client.HTTPException)
NO_DATABASE = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


def send(pid, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def _read(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


class Deployment:
    has_leases = False
    _flags = ()

    def __init__(self, folder, database_url, rng, home_megabytes):
        self.rng, self._folder = rng, folder
        self._stack = contextlib.ExitStack()
        self.wires = [self._stack.enter_context(Wire(database_url)) for _ in range(2)]
        self.servers = [Server(folder, database_url) for _ in self.wires]
        for number, server in enumerate(self.servers):
            server.output, server.port = folder / f"server-{number}.log", free_port()
        self.first = self.servers[0]
        self.clock = WallClock(folder)
        self.kills = []  # of processes below the servers: when, and the task's id or None for any task
        self._fill, self._filler_file = self._give_home_a_disk(home_megabytes), None
        self._closing, self._restarting = threading.Event(), threading.Lock()
        self._restarter = threading.Thread(target=self._restart_loop)

    def _give_home_a_disk(self, megabytes):
        """Returns a function that fills the disk. The journal, the DAG folder and Postgres are not on it."""
        home = self.first.home
        try:
            fill = self._stack.enter_context(small_disk(home, megabytes))
        except MountError as error:
            warnings.warn(f"the full disk is left out of the faults: {error}", stacklevel=1)
            return None
        # The home is copied for debugging, since it would vanish with its disk.
        ignore = shutil.ignore_patterns(SOCKET_NAME, "ballast")
        self._stack.callback(shutil.copytree, home, home.with_name("home-at-the-end"), ignore=ignore)
        return fill

    def __enter__(self):
        for server in self.servers:
            self._launch(server, server.start)
        commits.install_gate(self.first)
        self._restarter.start()
        return self

    def __exit__(self, *_):
        self.stop_restarting()
        for pid in self.processes():
            send(pid, signal.SIGKILL)
        self._stack.close()

    def stop_restarting(self):
        self._closing.set()
        self._restarter.join()

    def _launch(self, server, how):
        url = self.wires[self.servers.index(server)].url
        flags = (f"--database-url={url}", "--parallelism=6", "--grace-seconds=0.5", *self._flags)
        how(*flags, port=server.port, **self.clock.variables)

    def _restart_loop(self):
        while not self._closing.wait(0.2):
            with self._restarting:
                self._restart()
                if self._filler_file:
                    self._fill()  # what was deleted meanwhile makes no room

    def _restart(self):
        for server in self.servers:
            if server.process.poll() is not None:
                self._launch(server, server.launch)

    def services(self):
        return self.servers

    def request(self, method, path, body=None):
        """None if it was not acknowledged."""
        with contextlib.suppress(*UNREACHABLE):
            answer = self.rng.choice(self.servers).request(method, "/api/v2" + path, body)
            assert answer.status in (200, 201, 404, 409, 503), answer
            return answer.body if answer.status < 300 else None

    def processes(self):
        """All processes that this deployment has started, found by their environment."""
        own = f"SCRATCH={self.first.scratch}".encode()
        pids = (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit())
        return [pid for pid in pids if own in _read(pid, "environ").split(b"\0")]

    def _running(self, module):
        return [pid for pid in self.processes() if module.encode() in _read(pid, "cmdline").split(b"\0")]

    def _sleep_up_to(self, longest):
        time.sleep(self.rng.uniform(0, longest))

    @property
    def faults(self):
        """The faults, as functions. Each returns a true value if it took effect."""
        return [
            *([self.fill_disk] if self._fill else []),
            *(self.kill_server, self.kill_both_servers, self.stop_server, self.freeze_server),
            *(self.kill_before_commit, self.kill_after_commit),
            *(self.kill_supervisor, self.kill_fork_server, self.kill_task),
            *(self.crash_postgres, self.cut_connections, self.swallow_connections, self.move_clock),
        ]

    def kill_server(self):
        return self._signal_servers([self.rng.choice(self.servers)], signal.SIGKILL)

    def kill_both_servers(self):
        return self._signal_servers(self.servers, signal.SIGKILL)

    def stop_server(self):
        return self._signal_servers([self.rng.choice(self.servers)], signal.SIGTERM)

    def _signal_servers(self, servers, number):
        living = [server.process for server in servers if server.process.poll() is None]
        for process in living:
            process.send_signal(number)
        return bool(living)

    def freeze_server(self):
        process = self.rng.choice(self.servers).process
        process.send_signal(signal.SIGSTOP)
        self._sleep_up_to(7)
        process.send_signal(signal.SIGCONT)
        return process.poll() is None

    def kill_before_commit(self):
        return self._kill_at_commit(lands=False)

    def kill_after_commit(self):
        return self._kill_at_commit(lands=True)

    def _kill_at_commit(self, lands):
        with contextlib.suppress(*NO_DATABASE, AssertionError), commits.commits_held(self.first) as held:
            backend = until(held, seconds=5)
            self.kill_both_servers()
            if not lands:
                commits.abort(self.first, backend)
            return True
        return False

    def kill_supervisor(self):
        return self._kill_one(self._running("slipstream.runner.supervisor"))

    def kill_fork_server(self):
        """Kills the root fork server or a warm one."""
        forks = self._running("slipstream.runner")
        return self._kill_one([pid for pid in forks if set(process_tree(pid)[1:]) & set(forks)])

    def kill_task(self):
        """Kills a task's process, or a spare process that waits for a task."""
        forks = self._running("slipstream.runner")
        return self._kill_one(
            [pid for pid in forks if not set(process_tree(pid)[1:]) & set(forks)], alone=True
        )

    def _kill_one(self, pids, alone=False):
        if pids:
            pid = self.rng.choice(pids)
            self.kills.append((time.monotonic(), pid if alone else None))
            send(pid, signal.SIGKILL)
        return bool(pids)

    def crash_postgres(self):
        """The process that owns the cluster starts Postgres again."""
        with contextlib.suppress(OSError, IndexError):
            pid = int((data_folder(self._folder) / "postmaster.pid").read_text().split()[0])
            if is_alive(pid) and b"postgres" in _read(pid, "cmdline"):
                for each in process_tree(pid):
                    send(each, signal.SIGKILL)
                return True
        return False

    def cut_connections(self):
        return self._break_wires(Wire.cut)

    def swallow_connections(self):
        return self._break_wires(Wire.swallow)

    def _break_wires(self, how):
        wires, lasts = self.rng.sample(self.wires, self.rng.randint(1, 2)), self.rng.random() < 0.5
        for wire in wires:
            how(wire, new_too=lasts)
        self._sleep_up_to(4 * lasts)
        for wire in wires:
            wire.heal()
        return True

    def move_clock(self):
        self.clock.set_off_by(self.rng.randint(-10, 10))
        return True

    def fill_disk(self):
        """It stays full until `make_room`."""
        with self._restarting:
            self._filler_file = self._fill()
        return not shutil.disk_usage(self.first.home).free

    @property
    def disk_is_full(self):
        return bool(self._filler_file)

    def make_room(self):
        with self._restarting:
            if self._filler_file:
                self._filler_file.unlink()
            self._filler_file = None
