"""Waiting for a file."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from slipstream.sdk.exceptions import AirflowNotFoundException
from slipstream.sdk.hooks import BaseHook
from slipstream.sdk.runtime.context import Context
from slipstream.sdk.sensors.standard import StandardSensor
from slipstream.sdk.triggers.file import FileTrigger


class FSHook(BaseHook):
    """The folder that a connection names in its extra `path`."""

    conn_name_attr = "fs_conn_id"
    default_conn_name = "fs_default"
    conn_type = "fs"
    hook_name = "File (path)"

    def __init__(self, fs_conn_id: str = default_conn_name, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        try:
            self.conn = self.get_connection(fs_conn_id)
            self.basepath: str = self.conn.extra_dejson.get("path", "")
        except AirflowNotFoundException:
            if fs_conn_id != self.default_conn_name:
                raise
            self.basepath = "/"  # as in the connection that Airflow creates

    def get_conn(self) -> None:
        pass

    def get_path(self) -> str:
        return self.basepath

    def test_connection(self) -> tuple[bool, str]:
        exists = os.path.exists(self.basepath)
        return exists, f"The path {self.basepath!r} {'exists' if exists else 'does not exist'}."


class FileSensor(StandardSensor):
    """Waits until `filepath`, a glob pattern, matches a file or a folder with a file somewhere in it."""

    template_fields: Sequence[str] = ("filepath", "fs_conn_id")
    ui_color = "#91818a"

    def __init__(
        self,
        *,
        filepath: str,
        fs_conn_id: str = FSHook.default_conn_name,
        recursive: bool = False,
        deferrable: bool = False,
        start_from_trigger: bool = False,
        trigger_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filepath = filepath
        self.fs_conn_id = fs_conn_id
        self.recursive = recursive
        self.deferrable = deferrable
        self.start_from_trigger = start_from_trigger

    @cached_property
    def path(self) -> str:
        return os.path.join(FSHook(self.fs_conn_id).get_path(), self.filepath)

    def _sdk_trigger(self, context: Context) -> FileTrigger:
        return FileTrigger(self.path, self.recursive, self.poke_interval)

    def execute(self, context: Context) -> None:
        if not (self.deferrable and self.poke(context)):
            super().execute(context)
