"""Airflow's `conf`, which reads AIRFLOW__* variables, then airflow.cfg, then Airflow's and providers'
defaults.
"""

import json
import os
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from itertools import chain
from typing import Any

from slipstream.common import airflow_config
from slipstream.common.airflow_config import Sections, variable_name
from slipstream.sdk.basics import NOTSET
from slipstream.sdk.exceptions import AirflowConfigException
from slipstream.sdk.providers.manager import config_defaults
from slipstream.sdk.runtime.masking import hide

_TRUTHS = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}
_KUBERNETES = "kubernetes_executor", "kubernetes"  # one section, which Airflow 2 knows by both names


def get_airflow_home() -> str:
    return os.path.expanduser(os.environ.get("AIRFLOW_HOME") or "~/airflow")


AIRFLOW_HOME = get_airflow_home()


@cache
def _defaults() -> Sections:
    """Airflow's defaults for the options that DAG files and providers read."""
    url = os.environ.get("SLIPSTREAM_BASE_URL", "http://localhost:8080")
    return {
        "api": {"base_url": url},
        "core": {
            "dags_folder": f"{AIRFLOW_HOME}/dags",
            "plugins_folder": f"{AIRFLOW_HOME}/plugins",
            "default_task_retries": "0",
            "default_timezone": "utc",
            "enable_xcom_pickling": "False",
            "executor": "LocalExecutor",
            "max_active_runs_per_dag": "16",
            "max_active_tasks_per_dag": "16",
            "max_map_length": "1024",
            "multi_team": "False",
            "parallelism": "32",
            "unit_test_mode": "False",
        },
        "email": {
            "default_email_on_failure": "True",
            "default_email_on_retry": "True",
            "email_backend": "airflow.utils.email.send_email_smtp",
            "email_conn_id": "smtp_default",
            "ssl_context": "default",
        },
        "kerberos": {
            "ccache": "/tmp/airflow_krb5_ccache",
            "forwardable": "True",
            "include_ip": "True",
            "kinit_path": "kinit",
            "principal": "airflow",
            "reinit_frequency": "3600",
        },
        "kubernetes_executor": {"namespace": "default"},
        "logging": {
            "base_log_folder": f"{AIRFLOW_HOME}/logs",
            "logging_level": "INFO",
            "remote_base_log_folder": "",
            "remote_logging": "False",
        },
        "metrics": {"statsd_on": "False"},
        "operators": {"default_deferrable": "False", "default_owner": "airflow", "default_queue": "default"},
        "scheduler": {"use_job_schedule": "True"},
        "sensors": {"default_timeout": "604800"},
        "smtp": {
            "smtp_host": "localhost",
            "smtp_mail_from": "airflow@example.com",
            "smtp_port": "25",
            "smtp_retry_limit": "5",
            "smtp_ssl": "False",
            "smtp_starttls": "True",
            "smtp_timeout": "30",
        },
        "webserver": {"base_url": url},
    }


@cache
def _file(path: str | None) -> Sections:
    """The sections of airflow.cfg. The server sets AIRFLOW_CONFIG to its path if it has found one."""
    if not path:
        return {}
    with open(path, "rb") as file:
        return airflow_config.parse(file.read(), path)


def _layers() -> Iterator[Sections]:
    """The sources of options, in order. Providers' defaults are loaded only if the others lack the option."""
    yield _file(os.environ.get("AIRFLOW_CONFIG"))
    yield _defaults()
    yield config_defaults()


def _look_up(section: str, key: str) -> str | None:
    section, key = section.lower(), key.lower()
    names = _KUBERNETES if section in _KUBERNETES else (section,)
    of_environment = (os.environ.get(variable_name(name, key)) for name in names)
    of_layers = (layer.get(name, {}).get(key) for layer in _layers() for name in names)
    text = next((text for text in chain(of_environment, of_layers) if text is not None), None)
    if text is None:
        return None
    if "$" in text or text.startswith("~"):
        text = os.path.expanduser(os.path.expandvars(text))
    hide(airflow_config.secrets_of_option(key, text))
    return text


def _truth(text: str) -> bool:
    return _TRUTHS[text.partition("#")[0].strip().lower()]


def _imported(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name) if path else None


def _typed(text: str) -> int | float | bool | str:
    for convert in (int, float, _truth):
        try:
            return convert(text)
        except (ValueError, KeyError):
            continue
    return text


def _getter(convert: Callable[[str], Any], kind: str) -> Callable[..., Any]:
    def get(_self: object, section: str, key: str, fallback: Any = NOTSET, **_: Any) -> Any:
        text = _look_up(section, key)
        if text is None:
            if fallback is NOTSET:
                raise AirflowConfigException(f"section/key [{section}/{key}] not found in config")
            return _truth(fallback) if convert is _truth and isinstance(fallback, str) else fallback
        try:
            return convert(text)
        except (ValueError, KeyError, ImportError, AttributeError):
            raise AirflowConfigException(f"[{section}] {key} must be {kind}, not {text!r}") from None

    return get


class AirflowConfigParser:
    get = get_mandatory_value = _getter(str, "text")
    getint = _getter(int, "a whole number")
    getfloat = _getter(float, "a number")
    getboolean = _getter(_truth, "true or false")
    getjson = _getter(lambda text: json.loads(text or "null"), "JSON")
    getlist = _getter(lambda text: [item.strip() for item in text.split(",") if item.strip()], "a list")
    getimport = _getter(_imported, "the full name of something that can be imported")

    def has_option(self, section: str, option: str, **_: Any) -> bool:
        return _look_up(section, option) is not None

    def has_section(self, section: str) -> bool:
        return bool(self.options(section))

    def options(self, section: str) -> list[str]:
        prefix = variable_name(section, "")
        keys = {name.removeprefix(prefix).lower() for name in os.environ if name.startswith(prefix)}
        return sorted(keys.union(*(layer.get(section.lower(), ()) for layer in _layers())))

    def getsection(self, section: str) -> dict[str, Any] | None:
        """As in Airflow, numbers and truth values are converted."""
        return {key: _typed(text) for key, text in self[section].items()} or None

    def __getitem__(self, section: str) -> dict[str, str]:
        return {key: self.get(section, key) for key in self.options(section)}

    def __repr__(self) -> str:
        return "<configuration>"


conf = AirflowConfigParser()
# Older files call these on the module.
get, getint, getfloat, getboolean = conf.get, conf.getint, conf.getfloat, conf.getboolean
