"""What the server reads from its environment and a team's airflow.cfg, and which of that tasks receive."""

import os
from pathlib import Path

import structlog

from slipstream.common import airflow_config
from slipstream.common.airflow_config import is_honoured, variable_name
from slipstream.common.conf import TRUST_VARIABLE
from slipstream.common.disk import in_airflow_home
from slipstream.common.errors import SlipstreamError
from slipstream.core.settings import PRELOAD_VARIABLE, START_METHOD_VARIABLE, Settings

log = structlog.get_logger()

_OWN_SECRETS = (
    *("SLIPSTREAM_DATABASE_URL", "SLIPSTREAM_ADMIN_PASSWORD", "SLIPSTREAM_SECRET_KEY"),
    *("SLIPSTREAM_WORKER_TOKEN", "SLIPSTREAM_BROKER_URL"),
)
_FOR_WORKERS = ("AIRFLOW__", *airflow_config.PREFIXES.values())
# These configure an Airflow installation's own database, broker and key, so workers do not get them.
_NOT_FOR_WORKERS = tuple(f"AIRFLOW__{name}" for name in ("DATABASE", "CELERY", "CORE__SQL", "CORE__FERNET"))


class ProcessEnvironment:
    """The environment for tasks and workers.

    Creating it sets an AIRFLOW__* variable for each supported key of airflow.cfg, unless that variable is
    already set.
    """

    trusts_trigger_text = False
    preload: tuple[str, ...] = ()
    start_method: str | None = None

    def __init__(self, config: Path | None) -> None:
        config = config or in_airflow_home("airflow.cfg")
        self._config = config.expanduser().absolute() if config else None
        self._honoured: list[str] = []
        self._ignored: list[str] = []
        self._sections = sections = _read(self._config) if self._config else {}
        for section, options in sections.items():
            for key, value in options.items():
                if value and is_honoured(section, key):
                    os.environ.setdefault(variable_name(section, key), value)
                    self._honoured.append(f"{section}.{key}")
                elif value:
                    self._ignored.append(f"{section}.{key}")
        self.secrets = list(airflow_config.secrets_of(os.environ, sections))

    def announce(self) -> None:
        if self._config:
            honoured, ignored = " ".join(self._honoured), " ".join(self._ignored)
            log.info(
                "read Airflow's configuration", file=str(self._config), honoured=honoured, ignored=ignored
            )

    def for_tasks(self, settings: Settings) -> dict[str, str]:
        ours = {
            "SLIPSTREAM_BASE_URL": settings.base_url,
            "AIRFLOW_CONFIG": self._config,
            "AIRFLOW__CORE__DAGS_FOLDER": settings.dags,
            "AIRFLOW__CORE__PLUGINS_FOLDER": settings.plugins,
        }
        return self.inherited() | self._shared() | {name: str(value) for name, value in ours.items() if value}

    def inherited(self) -> dict[str, str]:
        """The variables that tasks inherit from this process.

        Only the server decides whether a trigger's text is trusted, so a worker's own value of that variable
        is left out.
        """
        withheld = (*_OWN_SECRETS, TRUST_VARIABLE)
        chosen = {START_METHOD_VARIABLE: self.start_method} if self.start_method else {}
        return {name: value for name, value in os.environ.items() if name not in withheld} | chosen

    def for_workers(self, base_url: str) -> tuple[dict[str, str], tuple[str, ...]]:
        """Returns the variables to send to workers, and the secrets among them.

        A worker has no airflow.cfg, so that file's keys are sent as variables.
        """
        of_file = {
            variable_name(section, key): value
            for section, options in self._sections.items()
            for key, value in options.items()
        }
        shared = {
            name: value
            for name, value in (of_file | dict(os.environ)).items()
            if name.startswith(_FOR_WORKERS) and not name.startswith(_NOT_FOR_WORKERS)
        }
        ours = self._shared() | {"SLIPSTREAM_BASE_URL": base_url}
        return shared | ours, tuple(airflow_config.secrets_of(shared, {}))

    def _shared(self) -> dict[str, str]:
        """The settings that apply to tasks on every host."""
        trust = {TRUST_VARIABLE: "true"} if self.trusts_trigger_text else {}
        return trust | ({PRELOAD_VARIABLE: ",".join(self.preload)} if self.preload else {})


def _read(path: Path) -> airflow_config.Sections:
    try:
        return airflow_config.parse(path.read_bytes(), str(path))
    except OSError as error:
        raise SlipstreamError(f"cannot read Airflow's configuration {path}: {error.strerror}") from error
