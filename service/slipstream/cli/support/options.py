"""Every setting is a flag and a SLIPSTREAM_* variable."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import click

from slipstream.common.capacity import capacity

if TYPE_CHECKING:
    from slipstream.core.settings import Settings
    from slipstream.server.environment import ProcessEnvironment

F = TypeVar("F", bound=Callable[..., Any])
FOLDER = click.Path(file_okay=False, path_type=Path)


def setting(flag: str, *also: str, **details: Any) -> Callable[[F], F]:
    """`also` names further variables that set it, such as Airflow's."""
    variable = "SLIPSTREAM_" + flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    details.setdefault("show_default", True)
    return click.option(flag, envvar=[variable, *also], show_envvar=True, **details)


def check_url(_context: click.Context, _option: click.Parameter, url: str | None) -> str | None:
    # Its path becomes part of every route, and of cookies.
    if url and not re.fullmatch(r"https?://[^\s/?#]+(/(?!\.\.?(/|$))[\w.~@:+=-]+)*/*", url, re.A | re.I):
        raise click.BadParameter("write it like https://example.com or https://example.com:8443/slipstream")
    return url


def check_token(_context: click.Context, _option: click.Parameter, token: str | None) -> str | None:
    if token and not re.fullmatch(r"[!-~]{16,}", token := token.strip()):
        raise click.BadParameter(
            "it needs 16 or more ASCII characters, and no spaces; try openssl rand -hex 32"
        )
    return token


dags = setting("--dags", type=FOLDER, default="dags", help="The folder of DAG files.")
home = setting("--home", type=FOLDER, default="~/.slipstream", help="Where logs and other state are kept.")
parallelism = setting(
    "--parallelism",
    type=click.IntRange(1),
    default=lambda: capacity().processes(4 * capacity().cpus),
    show_default="4 per CPU, as memory allows",
    help="How many tasks may run at once.",
)
start_method = setting(
    "--start-method",
    type=click.Choice(["fork", "spawn"]),
    show_default="fork on Linux, else spawn",
    help="Whether a task's process is a copy of a waiting one, or a new interpreter.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, and ask nothing.")


class Loading(NamedTuple):
    """How DAG files load and are scheduled: the values of the options that `loading` adds."""

    plugins: Path | None
    process_environment: "ProcessEnvironment"
    ignore_syntax: Literal["regexp", "glob"] | None
    dialect: str | None
    catchup_by_default: bool | None
    create_cron_data_intervals: bool | None
    parse_seconds: float

    def settings(self, *, dags: Path, **others: Any) -> "Settings":
        from slipstream.common.disk import plugins_folder
        from slipstream.core.dag.dialects import Dialect
        from slipstream.core.settings import Settings

        return Settings(
            dags=dags.expanduser().absolute(),
            plugins=plugins_folder(self.plugins, dags),
            ignore_syntax=self.ignore_syntax,
            dialect=Dialect(self.dialect) if self.dialect else None,
            catchup_by_default=self.catchup_by_default,
            create_cron_data_intervals=self.create_cron_data_intervals,
            parse_seconds=self.parse_seconds,
            **others,
        )


def _read_airflow_config(
    _context: click.Context, _option: click.Parameter, path: Path | None
) -> "ProcessEnvironment":
    """Runs before the other settings are read, since it sets environment variables that they come from."""
    from slipstream.server.environment import ProcessEnvironment

    return ProcessEnvironment(path)


def _read_modules(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[str, ...]:
    names = tuple((text or "").replace(",", " ").split())
    for name in names:
        if not all(part.isidentifier() for part in name.split(".")):
            raise click.BadParameter(f"{name!r} is not the name of a module; write it as you would import it")
    return names


_LOADING = (
    setting(
        "--plugins",
        "AIRFLOW__CORE__PLUGINS_FOLDER",
        type=FOLDER,
        show_default="plugins, beside the DAG folder or in AIRFLOW_HOME",
        help="A folder of modules that DAG files can import.",
    ),
    setting(
        "--airflow-config",
        "AIRFLOW_CONFIG",
        type=click.Path(dir_okay=False, path_type=Path),
        is_eager=True,
        callback=_read_airflow_config,
        show_default="airflow.cfg in AIRFLOW_HOME",
        help="A team's airflow.cfg.",
    ),
    setting(
        "--ignore-syntax",
        "AIRFLOW__CORE__DAG_IGNORE_FILE_SYNTAX",
        type=click.Choice(["regexp", "glob"]),
        help="Of .airflowignore files. By default each file's own lines decide.",
    ),
    setting(
        "--dialect",
        type=click.Choice(["airflow2", "airflow3"]),
        help="For DAG files that show no Airflow version.",
    ),
    setting(
        "--catchup-by-default",
        "AIRFLOW__SCHEDULER__CATCHUP_BY_DEFAULT",
        type=bool,
        help="For Airflow DAGs that leave catchup out. By default their dialect decides.",
    ),
    setting(
        "--create-cron-data-intervals",
        "AIRFLOW__SCHEDULER__CREATE_CRON_DATA_INTERVALS",
        type=bool,
        help="Whether a run covers the period that has just ended. By default the dialect decides.",
    ),
    setting(
        "--parse-seconds",
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT",
        type=click.FloatRange(0, min_open=True),
        default=30,
        help="How long a DAG file may take to load.",
    ),
    setting(
        "--trust-trigger-text",
        is_flag=True,
        help="Let a run's conf add code and options to the templated commands and SQL of every DAG.",
    ),
    setting(
        "--preload",
        metavar="MODULES",
        callback=_read_modules,
        help="Libraries, with commas between, that are safe to import once for many tasks.",
    ),
    start_method,
)


def loading(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options of every command that loads DAG files. The command gets them as `loading`."""

    @functools.wraps(command)
    def with_loading(**given: Any) -> Any:
        given["process_environment"] = given.pop("airflow_config")
        given["process_environment"].trusts_trigger_text = given.pop("trust_trigger_text")
        given["process_environment"].preload = given.pop("preload")
        given["process_environment"].start_method = given.pop("start_method")
        chosen = Loading(*(given.pop(name) for name in Loading._fields))
        return command(loading=chosen, **given)

    for option in reversed(_LOADING):
        with_loading = option(with_loading)
    return with_loading
