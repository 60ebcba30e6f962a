"""Operators that call a function in another Python, in a new virtual environment or an existing one."""

import inspect
import os
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote, urlsplit

from slipstream.core.dag.dialects import Dialect
from slipstream.sdk.authoring.decorated import DecoratedOperator
from slipstream.sdk.exceptions import AirflowException, AirflowSkipException
from slipstream.sdk.operators.arguments import as_list, exit_codes
from slipstream.sdk.operators.branch import BaseBranchOperator
from slipstream.sdk.operators.python import PythonOperator
from slipstream.sdk.runtime.context import KEYS, Context
from slipstream.sdk.runtime.instances import DagRun
from slipstream.sdk.runtime.signatures import signature_info
from slipstream.sdk.unsupported import refuses

_SERIALIZERS = ("pickle", "cloudpickle", "dill")
_RUN_FIELDS = ("dag_id", "run_id", "conf", "logical_date", "execution_date", "run_after", "start_date")
# The names of the context whose values are plain data, or can be made so.
_PORTABLE = frozenset(
    {
        *(key for key in KEYS if {"ds", "ts", "date", "interval"} & set(key.split("_"))),
        *("run_id", "dag_run", "params", "templates_dict", "task_instance_key_str", "test_mode"),
        *("expanded_ti_count", "task_reschedule_count"),
    }
)


def _portable(value: object) -> object:
    if isinstance(value, DagRun):
        fields = {name: getattr(value, name) for name in _RUN_FIELDS}
        return SimpleNamespace(**fields, run_type=str(value.run_type))
    return value


@refuses(
    "AIRFLOW_SERIALIZABLE_CONTEXT_KEYS BASE_SERIALIZABLE_CONTEXT_KEYS PENDULUM_SERIALIZABLE_CONTEXT_KEYS"
    " get_python_source pickling_library"
)
class _BasePythonVirtualenvOperator(PythonOperator):
    """The function's source is run in the other Python, so the function must import all that it uses."""

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any],
        serializer: str | None = None,
        use_dill: bool = False,
        string_args: Iterable[str] | None = None,
        expect_airflow: bool = True,
        skip_on_exit_code: int | Container[int] | None = None,
        env_vars: Mapping[str, str] | None = None,
        inherit_env: bool = True,
        **kwargs: Any,
    ) -> None:
        if not inspect.isfunction(python_callable) or python_callable.__name__ == "<lambda>":
            raise ValueError(
                f"{type(self).__name__} needs a function made with def, not {python_callable!r:.100}"
            )
        if inspect.isgeneratorfunction(python_callable):
            raise ValueError(f"{type(self).__name__} cannot call a function that yields")
        super().__init__(python_callable=python_callable, **kwargs)
        if use_dill:
            self._sdk_shows_version(Dialect.AIRFLOW2, "use_dill")
        self.serializer = serializer or ("dill" if use_dill else "pickle")
        if self.serializer not in _SERIALIZERS:
            raise ValueError(f"serializer must be one of {', '.join(_SERIALIZERS)}, not {serializer!r}")
        self.string_args = list(string_args or ())
        self.expect_airflow = expect_airflow
        self.skip_on_exit_code = exit_codes(skip_on_exit_code)
        self.env_vars = env_vars
        self.inherit_env = inherit_env

    def determine_kwargs(self, context: Mapping[str, Any]) -> Mapping[str, Any]:
        named = super().determine_kwargs(context)
        passed = {
            name: _portable(named[name]) for name in named if name in _PORTABLE or name in self.op_kwargs
        }
        for name in signature_info(self.python_callable).required:
            if name in named and name not in passed:
                raise AirflowException(
                    f"{name!r} cannot be passed to another Python; pass what you need of it as a template"
                )
        return passed

    def _sdk_call_in(self, python: str) -> Any:
        from slipstream.sdk.operators import virtualenv_call

        code, error, result = virtualenv_call.call(self, python)
        if code in self.skip_on_exit_code:
            raise AirflowSkipException(f"the process returned exit code {code}")
        if code:
            raise AirflowException(f"the function failed with exit code {code}{error and f': {error}'}")
        return result


class PythonVirtualenvOperator(_BasePythonVirtualenvOperator):
    """Makes an environment for each try, or with `venv_cache_path` one for each set of requirements."""

    template_fields: Sequence[str] = (
        *PythonOperator.template_fields,
        "requirements",
        "index_urls",
        "index_urls_from_connection_ids",
        "venv_cache_path",
    )
    template_ext: Sequence[str] = (".txt",)

    def __init__(
        self,
        *,
        requirements: str | Iterable[str] | None = None,
        python_version: str | float | None = None,
        system_site_packages: bool = True,
        pip_install_options: Iterable[str] | None = None,
        index_urls: str | Collection[str] | None = None,
        index_urls_from_connection_ids: str | Collection[str] | None = None,
        venv_cache_path: str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.requirements = as_list(requirements)
        self.python_version = python_version
        self.system_site_packages = system_site_packages
        self.pip_install_options = pip_install_options
        self.index_urls = None if index_urls is None else as_list(index_urls)
        self.index_urls_from_connection_ids = as_list(index_urls_from_connection_ids)
        self.venv_cache_path = venv_cache_path

    def execute_callable(self) -> Any:
        from slipstream.sdk.operators.virtualenv_build import EnvironmentSpec, environment

        urls = self.index_urls
        if self.index_urls_from_connection_ids:
            urls = [*(urls or ()), *map(_index_url, self.index_urls_from_connection_ids)]
        spec = EnvironmentSpec(
            requirements=tuple(map(str, self.requirements)),
            serializer=self.serializer,
            python_version=str(self.python_version or ""),
            system_site_packages=bool(self.system_site_packages),
            options=tuple(self.pip_install_options or ()),
            index_urls=None if urls is None else tuple(urls),
        )
        with environment(spec, self.venv_cache_path) as python:
            return self._sdk_call_in(python)


def _index_url(conn_id: str) -> str:
    from slipstream.sdk.hooks import BaseHook

    connection = BaseHook.get_connection(conn_id)
    if not connection.host:
        raise ValueError(f"the connection {conn_id!r} needs the URL of a package index as its host")
    url = urlsplit(str(connection.host))
    if connection.login:
        account = ":".join(quote(part, safe="") for part in (connection.login, connection.password) if part)
        url = url._replace(netloc=f"{account}@{url.netloc.rpartition('@')[2]}")
    return url.geturl()


class ExternalPythonOperator(_BasePythonVirtualenvOperator):
    template_fields: Sequence[str] = (*PythonOperator.template_fields, "python")

    def __init__(
        self, *, python: str | os.PathLike[str], expect_pendulum: bool = False, **kwargs: Any
    ) -> None:
        if not python:
            raise ValueError("python must be the path of an interpreter")
        super().__init__(**kwargs)
        self.python = python
        self.expect_pendulum = expect_pendulum

    def execute_callable(self) -> Any:
        python = os.fspath(self.python)
        if not (os.path.isabs(python) and os.path.isfile(python)):
            raise ValueError(f"python must be the absolute path of an interpreter, and {python!r} is not")
        return self._sdk_call_in(python)


class BranchPythonVirtualenvOperator(BaseBranchOperator, PythonVirtualenvOperator):
    def choose_branch(self, context: Context) -> Any:
        return PythonVirtualenvOperator.execute(self, context)


class BranchExternalPythonOperator(BaseBranchOperator, ExternalPythonOperator):
    def choose_branch(self, context: Context) -> Any:
        return ExternalPythonOperator.execute(self, context)


class VirtualenvTask(DecoratedOperator, PythonVirtualenvOperator):
    custom_operator_name = "@task.virtualenv"


class ExternalPythonTask(DecoratedOperator, ExternalPythonOperator):
    custom_operator_name = "@task.external_python"


class BranchVirtualenvTask(DecoratedOperator, BranchPythonVirtualenvOperator):
    custom_operator_name = "@task.branch_virtualenv"


class BranchExternalPythonTask(DecoratedOperator, BranchExternalPythonOperator):
    custom_operator_name = "@task.branch_external_python"
