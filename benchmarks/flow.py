"""Time a narrow and a wide map, and measure the cost of a thousand waiting sensors.

python benchmarks/flow.py
"""

import statistics
import time
from collections.abc import Iterator

from engines import Engine, engine, wait_for
from results import Figure, Table, alone
from stamps import dag_folder, source_of, stamped
from suite import Options, run_alone

NARROW, WIDE, SENSORS = 200, 10_000, 1000


def map_rate(e: Engine, run_id: str, width: int) -> float:
    """Tasks a second, from the trigger to the last task's code."""
    began = time.time()
    e.trigger("wide", run_id, width=width)
    e.succeed("wide", run_id)
    return width / (stamped(e.home, run_id, width)[-1] - began)


def let_sensors_wait(e: Engine, run_id: str, count: int) -> None:
    e.trigger("sensors", run_id, width=count)
    waiting = f"/dags/sensors/dagRuns/{run_id}/taskInstances?state=up_for_reschedule"
    wait_for("waiting sensors", lambda: e.count(waiting) == count, 120)
    time.sleep(3)  # lets the sensors check the file a few times


def time_maps(e: Engine) -> dict[str, Figure]:
    e.unpause("wide")
    map_rate(e, "warm-up", NARROW)
    narrow = statistics.median(map_rate(e, f"narrow{n}", NARROW) for n in range(5))
    return {
        f"A task mapped {NARROW} ways": Figure(narrow, "tasks/s"),
        f"A task mapped {WIDE:,} ways": Figure(map_rate(e, "wide", WIDE), "tasks/s"),
    }


def measure_sensors(e: Engine) -> dict[str, Figure]:
    e.unpause("sensors")
    let_sensors_wait(e, "one", 1)
    memory, processes = e.memory_mb(), len(e.tree())
    let_sensors_wait(e, "many", SENSORS)
    return {
        f"Slots that {SENSORS:,} waiting sensors take": Figure(
            e.get("/pools/default_pool")["occupied_slots"]
        ),
        "Processes that they add": Figure(len(e.tree()) - processes),
        "Memory that they add": Figure(e.memory_mb() - memory, "MB"),
    }


def measure(options: Options) -> Iterator[Table]:
    figures = {}
    for part in (time_maps, measure_sensors):
        with (
            dag_folder({"mapped": source_of("other_dags/mapped")}) as folder,
            engine(options.slipstream, folder) as e,
        ):
            e.start()
            figures |= part(e)
    yield Table("Maps and sensors", alone(figures))


if __name__ == "__main__":
    run_alone(measure)
