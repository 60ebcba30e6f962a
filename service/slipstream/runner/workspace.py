"""What a runner process holds, and hands on to its children."""

import os
import sys
from collections.abc import Collection, Set
from typing import TYPE_CHECKING

from slipstream.core.jobs import Code, GetSetting, Program, Reply
from slipstream.runner.channel import RunnerChannel
from slipstream.runner.importer import Importer
from slipstream.runner.late_imports import LateImports
from slipstream.sdk import signatures
from slipstream.sdk.collect import collect

if TYPE_CHECKING:
    from slipstream.sdk.dag import DAG


class Workspace:
    def __init__(self, channel: RunnerChannel) -> None:
        self.channel = channel
        self.sources = channel.sources
        self.dags: list[DAG] | None = None  # those of a plain file, once it has been executed
        self._settings: Collection[tuple[GetSetting, Reply]] = ()  # that those were made from
        self.late_imports = LateImports(self.sources)
        self._importer = Importer(self.sources)
        self._importer.install()
        self._modules_of_root = frozenset(sys.modules)
        self.inherited: Set[str] = frozenset()  # the modules that its parent holds, but that the root lacks

    def hand_on(self) -> None:
        """In a parent, before it forks."""
        self.inherited = sys.modules.keys() - self._modules_of_root
        self.late_imports.watch()

    def collect(self, file: str) -> "list[DAG]":
        return collect(lambda: self._importer.run_file(file))

    def keep(self, dags: "list[DAG]", settings: Collection[tuple[GetSetting, Reply]] = ()) -> "list[DAG]":
        self.dags, self._settings = dags, settings
        self.sources.modules.clear()
        return dags

    def keep_plain_file(self, file: str) -> "list[DAG]":
        return self.keep(self.collect(file))

    def is_outdated(self) -> bool:
        """Asking again also has the secrets among them masked for this job."""
        return any(self.channel.call(call) != reply for call, reply in self._settings)

    def forget_code(self) -> None:
        """Between two tasks. The next executes anew all of the folder that is no part of a plain file."""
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
        self.sources.pin(program.sources, snapshot)
        self.late_imports.with_numerics = program.shares_numerics

    def load(self, code: Code, dag_id: str) -> "DAG":
        self.pin(code.program, code.snapshot)
        execute = self.keep_plain_file if code.program.plain else self.collect
        for dag in execute(code.program.file) if self.dags is None else self.dags:
            if dag.dag_id == dag_id:
                return dag
        raise LookupError(f"{code.program.file} did not make the DAG {dag_id!r} when it was executed again")
