"""The loaded DAGs and modules of a runner process, which its children inherit."""

import os
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING

from slipstream.common import packages
from slipstream.protocol.calls import GetSetting, Reply
from slipstream.protocol.jobs import Code, Program, RunInfo
from slipstream.protocol.wire import Outdated
from slipstream.runner.forkserver.import_log import ImportLog
from slipstream.runner.forkserver.preloading import Preloaded
from slipstream.runner.job import run_outputs
from slipstream.runner.job.channel import RunnerChannel
from slipstream.runner.job.importer import Importer
from slipstream.sdk.parsing.collect import collect
from slipstream.sdk.runtime import signatures

if TYPE_CHECKING:
    from slipstream.sdk.authoring.dag import DAG


class PreloadedTooEarlyError(BaseException):
    """The file has changed how libraries are imported, in a process that had already imported some."""


def is_surely_cacheable(program: Program) -> bool:
    """Whether the parse found the file cacheable, with the very packages that are installed here and now.

    A run may be pinned to a version that was parsed long ago, or on another host.
    """
    return program.cacheable and program.packages_changed_at == packages.stamp().changed_at


class Workspace:
    def __init__(self, channel: RunnerChannel) -> None:
        self.channel = channel
        self.sources = channel.sources
        self.dags: list[DAG] | None = None  # those of a cacheable file, once it has been executed
        # The variables and connections that were read to build those DAGs.
        self._secrets: Collection[tuple[GetSetting, Reply]] = ()
        self._importer = Importer(self.sources)
        self._importer.install()
        self.import_log = ImportLog()
        self.preloaded = Preloaded(self.import_log)

    def collect(self, file: str) -> "list[DAG]":
        return collect(lambda: self._importer.run_file(file))

    def keep(self, dags: "list[DAG]", secrets: Collection[tuple[GetSetting, Reply]] = ()) -> "list[DAG]":
        self.dags, self._secrets = dags, secrets
        self.sources.modules.clear()
        return dags

    def keep_cacheable_file(self, file: str) -> "list[DAG]":
        return self.keep(self.collect(file))

    def reason_to_decline(self) -> Outdated | None:
        """Returns why this process must not run the job, if what it inherited is out of date.

        Fetching the variables and connections again also has their secrets masked for this job.
        """
        if any(self.channel.call(call) != reply for call, reply in self._secrets):
            return Outdated(
                reason="A variable or connection that the DAG file reads has changed", is_stale=True
            )
        if path := self.preloaded.changed_file():
            return Outdated(reason=f"{path} has changed since it was preloaded", is_stale=True)
        return None

    def check_import_settings(self) -> None:
        """Raise if the file changed how libraries are imported, after some had been preloaded.

        This is called after executing a file that was not expected to do so.
        """
        if self.preloaded.has_optional_libraries and self.import_log.settings_changed():
            raise PreloadedTooEarlyError

    def forget_code(self) -> None:
        """Unload the DAG folder's modules between two tasks, except those that a cacheable file loaded."""
        if self.sources.modules:
            self._importer.forget_modules()
            signatures.forget()

    def pin(self, program: Program, snapshot: str | None) -> None:
        version = os.fsdecode(program.unpacked_in or "")
        if version and self.sources.folder != (folder := f"{version}/dags"):
            dags, plugins = map(os.fsdecode, program.server_folders)
            is_within = f"{plugins}/".startswith(f"{dags}/")  # then a version has it as a part of `dags`
            os.environ["AIRFLOW__CORE__DAGS_FOLDER"] = folder
            os.environ["AIRFLOW__CORE__PLUGINS_FOLDER"] = (
                folder + plugins.removeprefix(dags) if plugins and is_within else f"{version}/plugins"
            )
            self.sources.locate(folder, dags, plugins)
            self._importer.add_folders()
            self.import_log.start()  # this change of `sys.path` is not the file's
        self.sources.pin(program.sources, snapshot)

    def load(self, code: Code, dag_id: str, run: RunInfo | None = None) -> "DAG":
        program = code.program
        self.pin(program, code.snapshot)
        self.sources.is_output = partial(run_outputs.is_output, self.channel, program, run) if run else None
        for dag in self._execute(program) if self.dags is None else self.dags:
            if dag.dag_id == dag_id:
                return dag
        raise LookupError(f"{program.file} did not make the DAG {dag_id!r} when it was executed again")

    def _execute(self, program: Program) -> "list[DAG]":
        try:
            execute = self.keep_cacheable_file if is_surely_cacheable(program) else self.collect
            return execute(program.file)
        finally:
            if program.changes_import_settings is False:
                self.check_import_settings()
