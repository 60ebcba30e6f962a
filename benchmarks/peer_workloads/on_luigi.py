"""The chain and the fan on Luigi, which forks for each task and marks its end with a file."""

from pathlib import Path

import luigi
from serving import CHAIN, FAN, SCRATCH, SLOTS, serve
from stamp import stamp


class Stamp(luigi.Task):
    run_id = luigi.Parameter()

    def output(self) -> luigi.Target:
        return luigi.LocalTarget(f"{SCRATCH}/{self.task_id}.done")

    def run(self) -> None:
        stamp(self.run_id)
        Path(self.output().path).touch()


class Link(Stamp):
    number = luigi.IntParameter()

    def requires(self) -> list[luigi.Task]:
        return [Link(self.run_id, self.number - 1)] if self.number > 1 else []


class Blade(Stamp):
    number = luigi.IntParameter()

    def requires(self) -> luigi.Task:
        return Stamp(self.run_id)


class Join(Stamp):
    def requires(self) -> list[luigi.Task]:
        return [Blade(self.run_id, number) for number in range(FAN)]


def build(last: luigi.Task) -> None:
    luigi.build([last], workers=SLOTS, local_scheduler=True, log_level="WARNING")


# By default an idle worker sleeps for one to six seconds.
luigi.configuration.get_config().read_dict({"worker": {"wait_interval": 0.01, "wait_jitter": 0}})
serve(chain=lambda run_id: build(Link(run_id, CHAIN)), fan=lambda run_id: build(Join(run_id)))
