"""Time a narrow and a wide map, and weigh a thousand sensors that wait.

python benchmarks/flow.py .venv/bin/slipstream
"""

import statistics
import sys
import time
from pathlib import Path

from engines import Engine, engine, wait_for

DAGS = Path(__file__).with_name("flow_dags")
SENSORS = 1000


def start(e: Engine, dag_id: str, run_id: str, width: int) -> None:
    e.request("POST", f"{e.api}/dags/{dag_id}/dagRuns", {"dag_run_id": run_id, "conf": {"width": width}})


def map_rate(e: Engine, run_id: str, width: int) -> float:
    """Tasks a second, from the trigger to the last task's code."""
    began = time.time()
    start(e, "wide", run_id, width)
    state = e.finish("wide", run_id, timeout=900, every=0.5)
    times = [float(line) for line in (e.home / f"{run_id}.stamps").read_text().split()]
    if state != "success" or len(times) != width:
        raise RuntimeError(f"the run ended as {state}, after {len(times)} of {width} tasks")
    return width / (max(times) - began)


def let_sensors_wait(e: Engine, run_id: str, count: int) -> None:
    start(e, "sensors", run_id, count)
    waiting = f"/dags/sensors/dagRuns/{run_id}/taskInstances?limit=1&state=up_for_reschedule"
    wait_for("waiting sensors", lambda: e.get(waiting)["total_entries"] == count, 120)
    time.sleep(3)  # for a few looks at the file


def main(program: str) -> None:
    with engine(program, DAGS) as e:
        e.start()
        e.unpause("wide")
        map_rate(e, "warm-up", 200)
        narrow = statistics.median(map_rate(e, f"narrow{n}", 200) for n in range(5))
        wide = map_rate(e, "wide", 10_000)
    print(f"   200-way map {narrow:6.0f} tasks/s")
    print(f"10,000-way map {wide:6.0f} tasks/s, {wide / narrow:.0%} of that")
    with engine(program, DAGS) as e:
        e.start()
        e.unpause("sensors")
        let_sensors_wait(e, "one", 1)
        before, processes = e.memory_mb(), len(e.tree())
        let_sensors_wait(e, "many", SENSORS)
        slots = e.get("/pools/default_pool")["occupied_slots"]
        more = f"{e.memory_mb() - before:.1f} MB and {len(e.tree()) - processes} processes"
        print(f"{SENSORS} waiting sensors take {slots} slots, and add {more}")


if __name__ == "__main__":
    main(sys.argv[1])
