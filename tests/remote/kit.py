"""Real `slipstream worker` processes, and a server that uses them."""

import os
import subprocess

from tests.support.server import SLIPSTREAM, is_alive, kill_together, process_tree, until

TOKEN = "a-worker-token-for-tests"


def on_celery(broker, lease=60):
    """The flags for a server."""
    return (
        "--executor=celery",
        f"--broker-url={broker.url}",
        f"--worker-token={TOKEN}",
        f"--lease-seconds={lease}",
    )


class Worker:
    def __init__(self, server, broker, name="worker", url=None):
        self.server, self.home = server, server.home.with_name(name)
        self.output = self.home.with_suffix(".log")
        self.variables = {
            "SLIPSTREAM_BROKER_URL": broker.url,
            "SLIPSTREAM_SERVER_URL": url or f"http://127.0.0.1:{server.port}",
            "SLIPSTREAM_WORKER_TOKEN": TOKEN,
            "SCRATCH": str(server.scratch),
            "WORKER": name,
        }
        self.process, self._started = None, set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_everything()
        log = self.output.read_text() if self.output.exists() else ""
        print(log[-4000:])
        assert "Traceback" not in log

    def launch(self, *flags, **variables):
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("SLIPSTREAM_")
        }
        command = [SLIPSTREAM, "worker", f"--home={self.home}", "--parallelism=2", *flags]
        with self.output.open("ab") as output:
            self.process = subprocess.Popen(
                command, env=environment | self.variables | variables, stdout=output, stderr=output
            )
        return self

    def start(self, *flags, **variables):
        """Returns once the server lists one worker more."""
        before = self.server.get("/workers")["total_entries"]
        self.launch(*flags, **variables)
        until(lambda: self.server.get("/workers")["total_entries"] > before, "the worker to join")
        return self

    def signal(self, number):
        """Send a signal to the worker, and not to its child processes."""
        self._started |= set(process_tree(self.process.pid))
        self.process.send_signal(number)

    def kill_everything(self):
        """Kill the worker and all its descendants at once, as a power cut would."""
        if self.process and self.process.poll() is None:
            self._started.add(self.process.pid)
        pids = {pid for root in filter(is_alive, self._started) for pid in process_tree(root)}
        kill_together(pids)
        if self.process:
            self.process.wait()
        until(lambda: not any(map(is_alive, pids)), "the worker's processes to end")
        self._started.clear()
