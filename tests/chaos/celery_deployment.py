"""A deployment whose tasks run on two Celery workers, with the faults of workers and of the broker."""

import itertools
import signal
import time

from tests.chaos.deployment import Deployment
from tests.remote.kit import Worker, on_celery
from tests.support.brokers import Redis
from tests.support.wire import Wire

LEASE_SECONDS = 12


class CeleryDeployment(Deployment):
    has_leases = True

    def __init__(self, folder, *arguments):
        super().__init__(folder, *arguments)
        self.broker = self._stack.enter_context(Redis(folder))
        self._flags = on_celery(self.broker, LEASE_SECONDS)
        self._wires_to_servers = [
            self._stack.enter_context(Wire(f"http://127.0.0.1:{one.port}")) for one in self.servers
        ]
        self._numbers = itertools.count()
        self.workers = [self._new_worker(wire) for wire in self._wires_to_servers]

    @property
    def faults(self):
        own = (
            self.kill_worker,
            self.kill_worker_host,
            self.stop_worker,
            self.freeze_worker,
            self.cut_off_worker,
        )
        return [*super().faults, *own, self.lose_worker_for_good, self.kill_broker]

    def services(self):
        return [*self.workers, *self.servers]

    def _new_worker(self, wire):
        worker = Worker(self.first, self.broker, f"worker-{next(self._numbers)}", wire.url)
        return worker.launch("--parallelism=3")

    def _restart(self):
        super()._restart()
        for worker in self.workers:
            if worker.process.poll() is not None:
                worker.launch("--parallelism=3")

    def _signal_worker(self, number):
        with self._restarting:
            worker = self.rng.choice(self.workers)
            if worker.process.poll() is None:
                worker.signal(number)
                return worker
        return None

    def kill_worker(self):
        """The worker's tasks must keep running."""
        return self._signal_worker(signal.SIGKILL)

    def stop_worker(self):
        with self._restarting:  # a second signal would stop its tasks
            worker = self.rng.choice(self.workers)
            if is_first := getattr(worker, "stopped", None) is not worker.process:
                worker.stopped = worker.process
                worker.process.terminate()
        return is_first

    def freeze_worker(self):
        if worker := self._signal_worker(signal.SIGSTOP):
            self._sleep_up_to(1.3 * LEASE_SECONDS)
            worker.process.send_signal(signal.SIGCONT)
        return worker

    def kill_worker_host(self, *, comes_back=True):
        with self._restarting:
            number = self.rng.randrange(len(self.workers))
            self.kills.append((time.monotonic(), None))
            self.workers[number].kill_everything()
            if not comes_back:
                self.workers[number] = self._new_worker(self._wires_to_servers[number])
        return True

    def lose_worker_for_good(self):
        return self.kill_worker_host(comes_back=False)

    def cut_off_worker(self):
        wire = self.rng.choice(self._wires_to_servers)
        self.rng.choice([wire.cut, wire.swallow])(new_too=True)
        self._sleep_up_to(1.3 * LEASE_SECONDS)
        wire.heal()
        return True

    def kill_broker(self):
        """The broker loses all of its messages."""
        self.broker.kill()
        self._sleep_up_to(2)
        return self.broker.start()
