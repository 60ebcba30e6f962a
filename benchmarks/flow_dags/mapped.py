import os
import time

from airflow.providers.standard.sensors.filesystem import FileSensor
from airflow.sdk import DAG, task


@task
def paths(params=None):
    return [f"{os.environ['BENCHMARK_SCRATCH']}/absent-{number}.csv" for number in range(params["width"])]


@task
def stamp(path, run_id=None):
    with open(f"{os.path.dirname(path)}/{run_id}.stamps", "a") as out:
        out.write(f"{time.time()}\n")


with DAG("wide"):
    stamp.expand(path=paths())

with DAG("sensors"):
    FileSensor.partial(task_id="file", poke_interval=1).expand(filepath=paths())
