"""A stand-in for one node and the scheduler. It runs each Pod's command, with its variables, as a process.

Only the container `base` is run. Any other counts as a sidecar that ends when its Pod is deleted.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

from tests.support.server import is_alive, process_tree, until

NODE = "node-1"


class Kubelet:
    def __init__(self, namespace, folder, variables):
        self.images, self.labels = {"slipstream:test", "sidecar:test"}, {}
        self.started = {}  # each Pod as it was when its command began, by name
        self.lock = threading.RLock()  # while a test holds it, the node does nothing
        self._namespace, self._folder, self._variables = namespace, folder, variables
        self._processes, self._statuses, self._terminating, self._abandoned = {}, {}, set(), set()
        self._stopping, self._error = threading.Event(), None
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        for name in self._processes:
            self._kill(name)
            print(name, self.output(name))
        if self._error:
            raise self._error

    def output(self, name):
        return (self._folder / name / "output").read_text()[-2000:]

    def is_running(self, name):
        return self._processes[name].poll() is None

    # Failures.

    def run_out_of_memory(self, name):
        with self.lock:
            self._kill(name)
            self._report(name, self._ended(name, 137, "OOMKilled"))

    def evict_for_pressure(self, name):
        message = "The node was low on resource: memory."
        target = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
        with self.lock:
            self._kill(name)
            status = self._ended(name, 137, "Error") if name in self.started else {"phase": "Failed"}
            self._report(name, status | {"reason": "Evicted", "message": message, "conditions": [target]})

    def abandon(self, name):
        """As when the node is cut off: what runs goes on, and nothing more is reported."""
        with self.lock:
            self._abandoned.add(name)

    # The loop.

    def _run(self):
        try:
            while not self._stopping.wait(0.15):
                with self.lock:
                    for pod in self._namespace.pods():
                        if pod["metadata"]["name"] not in self._abandoned:
                            self._sync(pod, pod["metadata"]["name"])
        except BaseException as error:
            self._error = error

    def _sync(self, pod, name):
        spec, process = pod["spec"], self._processes.get(name)
        is_leaving = "deletionTimestamp" in pod["metadata"]
        base = next(one for one in spec["containers"] if one["name"] == "base")
        if pod["status"]["phase"] in ("Succeeded", "Failed"):
            if is_leaving:
                self._request("DELETE", name, {"gracePeriodSeconds": 0})
        elif process and process.poll() is not None:
            code = process.returncode if process.returncode >= 0 else 128 - process.returncode
            status = self._ended(name, code, "Error" if code else "Completed")
            has_sidecars = len(spec["containers"]) > 1 and not is_leaving
            self._report(name, status | ({"phase": "Running"} if has_sidecars else {}))
        elif process:
            if is_leaving and name not in self._terminating:
                self._terminating.add(name)
                process.terminate()
        elif is_leaving:
            self._report(name, {"phase": "Failed"})
        elif not spec.get("nodeSelector", {}).items() <= self.labels.items():
            message = "0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector."
            unplaced = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            self._report(name, {"conditions": [unplaced | {"message": message}]})
        elif "nodeName" not in spec:
            self._request("POST", f"{name}/binding", {"metadata": {"name": name}, "target": {"name": NODE}})
        elif base["image"] not in self.images:
            waiting = {"reason": "ErrImagePull", "message": f'failed to pull "{base["image"]}": not found'}
            self._report(name, {"containerStatuses": [_container(base, {"waiting": waiting})]})
        else:
            self._start(pod, name, base)

    def _start(self, pod, name, base):
        home = self._folder / name
        home.mkdir(parents=True)
        environment = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": str(home)}
        environment |= self._variables | {one["name"]: one["value"].replace("$$", "$") for one in base["env"]}
        with (home / "output").open("wb") as output:
            self._processes[name] = subprocess.Popen(
                base["command"] + base.get("args", []),
                env=environment,
                cwd=home,
                stdout=output,
                stderr=output,
            )
        self.started[name] = pod
        statuses = [_container(one, {"running": {}}) for one in pod["spec"]["containers"]]
        self._report(name, {"phase": "Running", "containerStatuses": statuses})

    def _ended(self, name, code, reason):
        end = {"exitCode": code, "reason": reason, "message": self.output(name) if code else ""}
        statuses = [
            _container(one, {"terminated": end} if one["name"] == "base" else {"running": {}})
            for one in self.started[name]["spec"]["containers"]
        ]
        return {"phase": "Failed" if code else "Succeeded", "containerStatuses": statuses}

    def _kill(self, name):
        """A container ends as a whole."""
        if (process := self._processes.get(name)) and process.poll() is None:
            pids = process_tree(process.pid)
            for how in (signal.SIGSTOP, signal.SIGKILL):
                for pid in pids:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, how)
            process.wait()
            until(lambda: not any(map(is_alive, pids)), "the container to end")

    def _report(self, name, status):
        if self._statuses.get(name) != status:
            self._statuses[name] = status
            self._request("PATCH", f"{name}/status", {"status": status})

    def _request(self, method, path, body):
        status, answer = self._namespace.plane.request(method, f"{self._namespace.path}/pods/{path}", body)
        assert status < 300 or status in (404, 409), answer


def _container(container, state):
    facts = {"imageID": "", "ready": "running" in state, "restartCount": 0}
    return {"name": container["name"], "image": container["image"], "state": state, **facts}
