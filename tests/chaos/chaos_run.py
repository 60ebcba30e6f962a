"""Random DAGs under random faults. A long one: python -m tests.chaos.chaos_run --seed 1 --faults 500

The seed fixes the DAGs and the order of the faults. Timing decides where they strike.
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
from tests.chaos.celery_deployment import CelerySite
from tests.chaos.deployment import NO_DATABASE, UNREACHABLE, Site
from tests.chaos.invariants import Judge
from tests.chaos.users import Users
from tests.support.server import until

USERS = 2
FAULTS_ON_A_FULL_DISK = 6  # at most, before there is room again


def strike(site, chance, count):
    """Each kind comes once before any comes again. Most come only once work has gone on since the last.

    Returns how often each struck, and how often on a full disk.
    """
    struck, on_full_disk, journal = Counter(), Counter(), site.first.scratch / "journal"
    room_at = 0
    until(journal.exists)
    while struck.total() < count:
        for fault in chance.sample(site.faults, min(len(site.faults), count - struck.total())):
            size = journal.stat().st_size
            if chance.random() < 0.8:
                until(lambda size=size: journal.stat().st_size > size + 1000, "work to go on", seconds=120)
            time.sleep(chance.uniform(0, 0.3))
            if fault == site.fill_disk:
                room_at = struck.total() + 1 + chance.randint(1, FAULTS_ON_A_FULL_DISK)
            elif struck.total() >= room_at:
                site.make_room()
            was_full, has_struck = site.disk_is_full, bool(fault())
            struck[fault.__name__] += has_struck
            on_full_disk[fault.__name__] += has_struck and was_full
    site.make_room()
    return struck, +on_full_disk


def settle(site):
    def is_calm():
        with contextlib.suppress(*UNREACHABLE, *NO_DATABASE):
            return all(
                server.request("GET", "/api/v2/dags").status == 200 for server in site.servers
            ) and not site.first.sql(
                """
                SELECT FROM attempt WHERE state IS NULL
                UNION ALL SELECT FROM asset_delivery WHERE run IS NULL
                UNION ALL SELECT FROM run WHERE ended_at IS NULL
                UNION ALL SELECT FROM dag WHERE dag_id = 'ticking' AND strpos(spec, '"end_date"') = 0
                """
            )

    site.clock.set_off_by(10)  # no earlier than it has ever been
    standing = site.first.dags / "standing.py"
    ended = f"end_date=datetime.fromtimestamp({int(time.time()) - 10}, UTC), catchup"
    site.first.write(standing.name, standing.read_text().replace("catchup", ended))
    until(is_calm, "every run to end", seconds=180)


def undergo(seed, faults=None, celery=False):
    """By default each fault strikes once. Returns figures and complaints.

    If there are any, the folder is kept.
    """
    folder = Path(tempfile.mkdtemp(prefix="slipstream-chaos-"))
    folder.chmod(0o711)
    print("in", folder)
    kind = CelerySite if celery else Site
    megabytes = 16 + (faults or 0) // 4  # the home grows by about 100 kB a fault
    with private_cluster(folder) as url, kind(folder, url, random.Random(f"{seed} site"), megabytes) as site:
        users = Users(site, random.Random(f"{seed} users"))
        users.set_up()
        with ThreadPoolExecutor(USERS) as threads:
            acting = [threads.submit(users.act) for _ in range(USERS)]
            try:
                struck, on_full_disk = strike(site, random.Random(seed), faults or len(site.faults))
            finally:
                users.leaving.set()
        for each in acting:
            each.result()
        settle(site)
        judge = Judge(site, users)
        complaints = list(judge.complaints())
        site.stop_restarting()
        for service in site.services():
            service.process.send_signal(signal.SIGTERM)
            service.process.wait(60)
        until(lambda: not site.processes(), "every process to end")
    logs = [*folder.glob("*.log"), *folder.glob("*/runner/supervisor.log")]
    complaints += [f"{log} has a traceback" for log in logs if "Traceback" in log.read_text()]
    if not complaints:
        shutil.rmtree(folder)
    figures = {"faults": struck.total(), "runs": len(judge.runs), "clears": len(users.clears)}
    figures["tries"] = sum(entry["what"] == "began" for entry in judge.entries)
    return figures | struck | {"on a full disk": dict(on_full_disk)}, complaints


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--celery", action="store_true", help="on two workers and Redis")
    figures, complaints = undergo(**vars(parser.parse_args()))
    print(figures, *complaints, sep="\n")
    sys.exit(bool(complaints))
