"""Retries and trigger rules, in Slipstream's own spelling."""

from datetime import timedelta

from slipstream import DAG, task

with DAG("flaky", description="Fails twice, recovers, and always cleans up", tags=["example"]):

    @task(retries=3, retry_delay=timedelta(seconds=1), retry_exponential_backoff=True)
    def download(ti=None):
        if ti.try_number < 3:
            raise ConnectionError("the server is busy")
        return ["a.csv", "b.csv"]

    @task
    def load(files):
        print(f"loaded {len(files)} files")

    @task(trigger_rule="all_done")
    def clean_up():
        print("removed the scratch files")

    files = download()
    load(files)
    files >> clean_up()
