"""Random DAGs under random faults. A long one: python -m tests.chaos.chaos_run --seed 1 --faults 500

The seed fixes the DAGs and the order of the faults. Timing decides what each fault interrupts.
"""

import argparse
import contextlib
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from slipstream.store.cluster.private import private_cluster
from tests.chaos.celery_deployment import CeleryDeployment
from tests.chaos.deployment import NO_DATABASE, UNREACHABLE, Deployment
from tests.chaos.invariants import InvariantChecker
from tests.chaos.users import Users
from tests.support.server import until

USERS = 2
FAULTS_ON_A_FULL_DISK = 6  # at most, before there is room again


def inject_faults(deployment, rng, count):
    """Injects each kind of fault once before any is repeated.

    Most faults wait until tasks have made progress since the last.

    Returns how often each fault was injected, and how often on a full disk.
    """
    injected, on_full_disk, journal = Counter(), Counter(), deployment.first.scratch / "journal"
    room_at = 0
    until(journal.exists)
    while injected.total() < count:
        for fault in rng.sample(deployment.faults, min(len(deployment.faults), count - injected.total())):
            size = journal.stat().st_size
            if rng.random() < 0.8:
                until(lambda size=size: journal.stat().st_size > size + 1000, "work to go on", seconds=120)
            time.sleep(rng.uniform(0, 0.3))
            if fault == deployment.fill_disk:
                room_at = injected.total() + 1 + rng.randint(1, FAULTS_ON_A_FULL_DISK)
            elif injected.total() >= room_at:
                deployment.make_room()
            was_full, was_injected = deployment.disk_is_full, bool(fault())
            injected[fault.__name__] += was_injected
            on_full_disk[fault.__name__] += was_injected and was_full
    deployment.make_room()
    return injected, +on_full_disk


def wait_until_idle(deployment):
    def is_idle():
        with contextlib.suppress(*UNREACHABLE, *NO_DATABASE):
            return all(
                server.request("GET", "/api/v2/dags").status == 200 for server in deployment.servers
            ) and not deployment.first.sql(
                """
                SELECT FROM attempt WHERE state IS NULL
                UNION ALL SELECT FROM asset_delivery WHERE run IS NULL
                UNION ALL SELECT FROM run WHERE ended_at IS NULL
                UNION ALL SELECT FROM dag WHERE dag_id = 'ticking' AND strpos(spec, '"end_date"') = 0
                """
            )

    deployment.clock.set_off_by(10)  # no earlier than it has ever been
    permanent = deployment.first.dags / "permanent.py"
    ended = f"end_date=datetime.fromtimestamp({int(time.time()) - 10}, UTC), catchup"
    deployment.first.write(permanent.name, permanent.read_text().replace("catchup", ended))
    until(is_idle, "every run to end", seconds=180)


def run_chaos(seed, faults=None, celery=False):
    """Returns statistics and the violated invariants. By default each fault is injected once.

    If there are violations, the folder is kept.
    """
    folder = Path(tempfile.mkdtemp(prefix="slipstream-chaos-"))
    folder.chmod(0o711)
    print("in", folder)
    kind = CeleryDeployment if celery else Deployment
    megabytes = 16 + (faults or 0) // 4  # the home grows by about 100 kB a fault
    with (
        private_cluster(folder) as url,
        kind(folder, url, random.Random(f"{seed} site"), megabytes) as deployment,
    ):
        users = Users(deployment, random.Random(f"{seed} users"))
        users.set_up()
        with ThreadPoolExecutor(USERS) as threads:
            acting = [threads.submit(users.act) for _ in range(USERS)]
            try:
                injected, on_full_disk = inject_faults(
                    deployment, random.Random(seed), faults or len(deployment.faults)
                )
            finally:
                users.stopping.set()
        for each in acting:
            each.result()
        wait_until_idle(deployment)
        checker = InvariantChecker(deployment, users)
        violations = list(checker.violations())
        deployment.stop_restarting()
        for service in deployment.services():
            service.process.send_signal(signal.SIGTERM)
            service.process.wait(60)
        until(lambda: not deployment.processes(), "every process to end")
    logs = [*folder.glob("*.log"), *folder.glob("*/runner/supervisor.log")]
    violations += [f"{log} has a traceback" for log in logs if "Traceback" in log.read_text()]
    if not violations:
        shutil.rmtree(folder)
    figures = {"faults": injected.total(), "runs": len(checker.runs), "clears": len(users.clears)}
    figures["tries"] = sum(entry["what"] == "began" for entry in checker.entries)
    return figures | injected | {"on a full disk": dict(on_full_disk)}, violations


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--celery", action="store_true", help="on two workers and Redis")
    figures, violations = run_chaos(**vars(parser.parse_args()))
    print(figures, *violations, sep="\n")
    sys.exit(bool(violations))
