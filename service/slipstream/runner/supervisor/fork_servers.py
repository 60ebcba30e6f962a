"""The supervisor's pool of fork servers, and how a job gets a process from one of them."""

import os
import resource
import signal
import socket
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable
from functools import partial

from msgspec.structs import replace

from slipstream.common import packages
from slipstream.common.airflow_config import numbers_in_variables
from slipstream.common.masking import MaskedStream, Masker, is_number
from slipstream.core.settings import START_METHOD_VARIABLE, start_method
from slipstream.protocol.calls import Call, FetchCode, GetSetting
from slipstream.protocol.jobs import Program
from slipstream.protocol.wire import (
    CannotPreload,
    Exited,
    Fork,
    Forked,
    FromProcess,
    Hello,
    Hide,
    ImportAhead,
    Warm,
)
from slipstream.runner import processes
from slipstream.runner.supervisor.exit_status import describe_exit
from slipstream.runner.supervisor.idle_processes import IdleProcesses
from slipstream.runner.supervisor.loop import Loop
from slipstream.runner.supervisor.output import Tail
from slipstream.runner.supervisor.process import Connection, Process, ProcessOwner
from slipstream.runner.supervisor.reaper import Reaper

_MOST_FORK_SERVERS = 16
_MOST_SPARES = 2
_SPARE_SECONDS = 10
_IDLE_SECONDS = 300
_HANG_TIMEOUT_SECONDS = 60  # for a fork server to warm up and fork
# Modules that may be preloaded for parses, once `_PARSES_BEFORE_KEEPING` parses have needed them. Airflow too
# imports providers before it parses a DAG file.
_PRELOADED_FOR_PARSES = ("airflow.providers.", "slipstream.", "croniter", "pendulum", "pandas")
_WARM_UP = "slipstream.runner.parse.warm_up"
_NOT_WORTH_A_FORK_SERVER = (
    "slipstream.common.",
    "slipstream.core.",
    "slipstream.protocol.",
    "slipstream.sdk.",
    "slipstream.compat.",
    "airflow.providers.standard",
    _WARM_UP,
)
_PARSES_BEFORE_KEEPING = 3
_PARSES_WORTH_A_FORK_SERVER = 20  # whatever they import
_PARSER = "parser"
_LINK_FD = 3
_OPEN_FILES_AT_START = resource.getrlimit(resource.RLIMIT_NOFILE)[0]


class ForkServerPool:
    """The fork servers for one server's jobs.

    The root fork server has imported the SDK. Warm fork servers are forked from it, and have also preloaded
    libraries or executed a cacheable file.
    """

    def __init__(
        self,
        loop: Loop,
        reaper: Reaper,
        hello: Hello,
        home: str,
        process_tag: str,
        forward: Callable[[ProcessOwner, Connection, Call], None],
    ) -> None:
        self.loop = loop
        self.reaper = reaper
        self.hello = hello
        self.masker = Masker(hello.secrets)
        environment = {os.fsdecode(name): os.fsdecode(value) for name, value in hello.environment.items()}
        self.secret_numbers = set(filter(is_number, hello.secrets)) - numbers_in_variables(environment)
        self.forward = forward  # sends a call to the server on behalf of a job
        self.spares = min(hello.parallelism, _MOST_SPARES)
        self.spawns = (
            start_method(hello.environment.get(START_METHOD_VARIABLE.encode(), b"").decode()) == "spawn"
        )
        self.not_preloadable: set[str] = set()  # modules whose import has ended a fork server
        self.idle_processes = IdleProcesses(loop, reaper, hello.parallelism)
        self._home = home
        self._process_tag = process_tag
        self._warm: dict[Hashable, ForkServer] = {}  # the least recently used comes first
        self._retired = False
        self._root: ForkServer | None = None
        self._packages = packages.stamp()
        self._parsed_by_root: set[str] = set()  # files that must not find libraries preloaded
        self._recent_misses: deque[Hashable] = deque(maxlen=4 * _MOST_FORK_SERVERS)
        self._needed_by_parses = Counter[str]()
        self._use_root()

    def place(
        self, job: ProcessOwner, program: Program | None, *, to_parse: str | None = None
    ) -> "ForkServer":
        """Queue a job at the fork server that has done the most of the job's work in advance."""
        if (stamp := packages.stamp()) != self._packages:
            self._packages = stamp
            self._retire_fork_servers()
            self._root = None
            self.not_preloadable.clear()
            self._needed_by_parses.clear()
        fork_server = (
            self._warm_fork_server(program) if program and not (self._retired or self.spawns) else None
        )
        parser = self._warm.get(_PARSER)
        if to_parse and to_parse not in self._parsed_by_root and parser and not parser.gone:
            fork_server = parser
        fork_server = fork_server or self._use_root()
        fork_server.enqueue(job, keep_spares=True)
        return fork_server

    def parse_by_root(self, file: str) -> None:
        """Parse this file from the root fork server from now on, so that each parse executes it only once."""
        self._parsed_by_root.add(file)

    def note_parse(self, preload: tuple[str, ...]) -> None:
        """Count a parse's imports, and preload the slow, common ones in the fork server for parses."""
        self._needed_by_parses.update(
            name for name in (*preload, _WARM_UP) if name.startswith(_PRELOADED_FOR_PARSES)
        )
        are_many = self._needed_by_parses[_WARM_UP] >= _PARSES_WORTH_A_FORK_SERVER
        common = self.preloadable(
            name for name, n in self._needed_by_parses.items() if n >= _PARSES_BEFORE_KEEPING
        )
        if self._retired or self.spawns:
            return
        if parser := self._warm.get(_PARSER):
            parser.import_ahead(common)
        elif are_many or any(not name.startswith(_NOT_WORTH_A_FORK_SERVER) for name in common):
            parser = self._warm[_PARSER] = ForkServer(self, Warm(preload=common, program=None))
            parser.imported_ahead.update(common)
            self._use_root().enqueue(parser, keep_spares=False)

    def preloadable(self, modules: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in modules if name not in self.not_preloadable)

    def retire(self) -> None:
        """Have the fork servers exit as soon as their jobs have ended."""
        self._retired = True
        self._retire_fork_servers()

    def forget(self, fork_server: "ForkServer") -> None:
        self._warm = {key: other for key, other in self._warm.items() if other is not fork_server}

    def _retire_fork_servers(self) -> None:
        self.idle_processes.dismiss_all()
        for fork_server in (*self._warm.values(), self._root):
            if fork_server:
                fork_server.retire()

    def _warm_fork_server(self, program: Program) -> "ForkServer | None":
        is_kept = program.cacheable or program.cacheable_given_secrets
        preload = self.preloadable(program.preload)
        if not is_kept and not preload:
            return None
        # Files that are executed for each job can share a fork server, if they need the same libraries.
        own = is_kept and (program.file, program.unpacked_in, frozenset(program.sources.items()))
        key = preload, program.preloads_late_imports, own
        if (
            own
            and key not in self._warm
            and len(self._warm) >= _MOST_FORK_SERVERS
            and key not in self._recent_misses
        ):
            # The file evicts another file's fork server only if it is needed again soon.
            self._recent_misses.append(key)
            return self._warm_fork_server(replace(program, cacheable=False, cacheable_given_secrets=False))
        if not (fork_server := self._warm.pop(key, None)):
            if len(self._warm) >= _MOST_FORK_SERVERS:
                # The fork server for parses is never evicted: it would be started again at once, over the
                # limit.
                idle = (other for name, other in self._warm.items() if name != _PARSER and not other.waiting)
                unwanted = next(idle, None)
                if not unwanted:
                    return None
                unwanted.retire()
            fork_server = ForkServer(self, Warm(preload=preload, program=program if is_kept else None))
            self._use_root().enqueue(fork_server, keep_spares=False)
        self._warm[key] = fork_server
        return None if fork_server.gone else fork_server

    def _use_root(self) -> "ForkServer":
        if self._root is None or self._root.gone:
            self._root = ForkServer(self, None)
            self._spawn(self._root)
            if self._retired:
                self.loop.set_timer(self, 0, self.retire)
        return self._root

    def _spawn(self, root: "ForkServer") -> None:
        hello = self.hello
        arguments = [os.fsencode(self._home), hello.dags, hello.cwd, b"%d" % _OPEN_FILES_AT_START]
        ours, theirs = socket.socketpair()
        output, their_output = os.pipe()
        copies = {1: their_output, 2: their_output, _LINK_FD: theirs.fileno()}
        try:
            pid = os.posix_spawn(
                hello.python,
                [hello.python, b"-P", b"-m", b"slipstream.runner", *arguments],
                _with_absolute_path(hello)
                | {processes.TAG_VARIABLE.encode(): os.fsencode(self._process_tag)},
                file_actions=[(os.POSIX_SPAWN_DUP2, fd, place) for place, fd in copies.items()],
            )
        except (OSError, ValueError) as error:
            ours.close()
            os.close(output)
            self.loop.set_timer(root, 0, partial(root.process_unavailable, str(error)))
        else:
            process = Process(self.loop, self.reaper, pid, ours.detach(), output)
            self.reaper.expected[pid] = process.exited
            process.link.send(Hide(secrets=hello.secrets))
            process.assign_to(root)
        finally:
            theirs.close()
            os.close(their_output)


def _with_absolute_path(hello: Hello) -> dict[bytes, bytes]:
    """Makes PYTHONPATH absolute, since the root fork server starts in the supervisor's folder."""
    if not (path := hello.environment.get(b"PYTHONPATH")):
        return hello.environment
    entries = (os.path.normpath(os.path.join(hello.cwd, entry)) for entry in path.split(b":"))
    return hello.environment | {b"PYTHONPATH": b":".join(entries)}


class ForkServer:
    """The supervisor's handle on one fork server.

    A fork server that fails to warm up stays in the pool until it expires, so that the root fork server takes
    its jobs meanwhile.
    """

    def __init__(self, pool: ForkServerPool, request: Warm | None) -> None:
        self.request = request
        self.secrets: tuple[str, ...] = ()
        self.waiting: deque[ProcessOwner] = deque()
        self.gone = False
        self.imported_ahead: set[str] = set()
        self._pool = pool
        self._process: Process | None = None
        self._tail = Tail(MaskedStream(pool.masker))
        self._children: set[int] = set()
        self._spares: deque[Process] = deque()
        self._spares_wanted = 0
        self._forks_due = 0
        self._has_forked = False
        self._retired = False

    def enqueue(self, owner: ProcessOwner, *, keep_spares: bool) -> None:
        self.waiting.append(owner)
        if keep_spares and not self._retired:
            self._spares_wanted = self._pool.spares
        self._balance()

    def import_ahead(self, modules: tuple[str, ...]) -> None:
        """Preload modules that one of this fork server's tasks has had to import."""
        new = self._pool.preloadable(name for name in modules if name not in self.imported_ahead)
        if new and self.request and self._process and not (self.gone or self._retired):
            self.imported_ahead.update(new)
            self._process.link.send(ImportAhead(modules=new))
            while self._spares:
                self._spares.pop().signal(signal.SIGKILL)
            self._balance()

    def withdraw(self, owner: ProcessOwner) -> None:
        self.waiting.remove(owner)
        self._balance()

    def retire(self) -> None:
        self._retired = True
        self._spares_wanted = 0
        self._pool.forget(self)
        self._balance()

    def process_assigned(self, process: Process) -> None:
        self._process = process
        self._balance()

    def process_unavailable(self, why: str) -> None:
        self.gone = True
        if self._has_forked or self._retired or not (self._process and self.request):
            self._pool.forget(self)
            self._pool.loop.cancel_timer(self)
        else:
            self._pool.loop.set_timer(self, _IDLE_SECONDS, self.retire)
        while self.waiting:
            self.waiting.popleft().process_unavailable(why)

    def receive(self, connection: Connection, message: FromProcess) -> None:
        if isinstance(message, Forked):
            self._register_child(message.pid, connection)
        elif isinstance(message, Exited):
            self._pool.reaper.notify_exit(message.pid, message)
        elif isinstance(message, CannotPreload):
            self._pool.not_preloadable.add(message.module)
            self.retire()
        elif isinstance(message, FetchCode | GetSetting) and self.waiting:
            self._pool.forward(self.waiting[0], connection, message)
        else:
            connection.close()

    def write(self, output: bytes) -> None:
        self._tail.write(output)

    def exited(self, exit_info: Exited | None) -> None:
        assert self._process
        self._process.release()
        self.gone = True
        while self._spares:
            self._spares.pop().signal(signal.SIGKILL)
        # The supervisor is now the parent of the fork server's children, except for those that the fork
        # server had reaped and not yet reported.
        for pid in [pid for pid in self._children if not processes.exists(pid)]:
            self._pool.reaper.notify_exit(pid, None)
        self.process_unavailable(f"its fork server {describe_exit(exit_info)}\n{self._tail.text()}".strip())

    def _register_child(self, pid: int, connection: Connection) -> None:
        if len(connection.descriptors) < 2:  # the supervisor has reached its limit of open files
            connection.close()
            return
        self._has_forked = True
        self._forks_due -= 1
        pool = self._pool
        if self._forks_due:
            self._watch_for_hang()
        else:
            pool.loop.set_timer(self, _SPARE_SECONDS, self._release_spares)
        child = Process(
            pool.loop, pool.reaper, pid, connection.descriptors.popleft(), connection.descriptors.popleft()
        )
        if pool.spawns:  # a new interpreter inherits nothing
            child.link.send(Hide(secrets=pool.hello.secrets))
        pool.reaper.expected[pid] = partial(self._child_exited, child)
        self._children.add(pid)
        self._spares.append(child)
        self._balance()

    def _child_exited(self, child: Process, exit_info: Exited | None) -> None:
        self._children.remove(child.pid)
        if child in self._spares:
            self._spares.remove(child)
        child.exited(exit_info)
        self._balance()

    def _balance(self) -> None:
        if self.gone or self._process is None:
            return
        while self.waiting and self._spares:
            owner = self.waiting.popleft()
            if not self._spares.popleft().assign_to(owner):
                self.waiting.appendleft(owner)
        while len(self._spares) > self._spares_wanted:
            self._spares.pop().signal(signal.SIGKILL)
        while len(self._spares) + self._forks_due < len(self.waiting) + self._spares_wanted:
            self._forks_due += 1
            self._process.link.send(Fork(spare=not self.waiting, spawns=self._pool.spawns))
            if self._forks_due == 1:
                self._watch_for_hang()
        if self._retired and not self.waiting and not self._children:
            self.gone = True
            self._process.signal(signal.SIGKILL)

    def _watch_for_hang(self) -> None:
        assert self._process
        self._pool.loop.set_timer(self, _HANG_TIMEOUT_SECONDS, partial(self._process.signal, signal.SIGKILL))

    def _release_spares(self) -> None:
        self._spares_wanted = 0
        self._balance()
        if self.request:
            self._pool.loop.set_timer(self, _IDLE_SECONDS, self.retire)
