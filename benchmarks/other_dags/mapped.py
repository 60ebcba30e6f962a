import os

from airflow.providers.standard.sensors.filesystem import FileSensor
from airflow.sdk import DAG, task
from stamp import stamp


@task
def paths(params=None):
    return [f"{os.environ['BENCHMARK_SCRATCH']}/absent-{number}.csv" for number in range(params["width"])]


@task
def work(path, run_id=None):
    stamp(run_id)


with DAG("wide"):
    work.expand(path=paths())

with DAG("sensors"):
    FileSensor.partial(task_id="file", poke_interval=1).expand(filepath=paths())
