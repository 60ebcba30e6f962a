"""The pytest plugin. It does nothing until a suite imports `airflow`, and nothing if Airflow is installed."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec


class _FirstImport:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name != "airflow":
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        # Providers, or a project's folder of this name, make only a namespace package, which has no origin.
        if any(spec and spec.origin for spec in others):
            return None

        from slipstream.testing.setup import stand_in_for_airflow

        stand_in_for_airflow()
        return sys.meta_path[0].find_spec(name, path)


# This runs on import, since a conftest.py or another plugin may import `airflow` before any hook is called.
sys.meta_path.insert(0, _FirstImport())
