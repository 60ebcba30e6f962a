"""The options and the code that `slipstream run`, `dags test` and `tasks test` share."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import click

from slipstream.cli.support import options, output
from slipstream.cli.support.options import FOLDER, Loading, setting
from slipstream.common.errors import SlipstreamError

if TYPE_CHECKING:
    from slipstream.protocol.local_runs import Kind, Secret

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

mark_success = click.option(
    "--mark-success-pattern",
    "mark_success",
    metavar="REGEX",
    help="Tasks whose whole id matches succeed without running.",
)
date_argument = click.argument("typed_date", metavar="[DATE]", required=False)
dag_file = click.option(
    "--dagfile-path",
    "--subdir",
    "-f",
    "-S",
    "place",
    type=click.Path(exists=True, path_type=Path),
    help="The DAG's file, or a folder to look for it in.",
)


def engine_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `dags`, `parallelism`, `retry_delay` and `loading`."""
    folder = setting(
        "--dags",
        "AIRFLOW__CORE__DAGS_FOLDER",
        type=FOLDER,
        show_default="dags, above the file or here",
        help="The DAG folder.",
    )
    delay = setting(
        "--retry-delay",
        type=click.FloatRange(0),
        default=1,
        metavar="SECONDS",
        help="The longest that a retry waits.",
    )
    return folder(options.parallelism(delay(options.loading(command))))


class Setup(NamedTuple):
    """The values of the options that `local_run_options` adds."""

    dags: Path | None
    parallelism: int
    retry_delay: float
    loading: Loading
    variables: Path | None
    connections: Path | None

    def run(self, place: Path | None, **request: Any) -> NoReturn:
        """`place` is a DAG file or folder. Exits with 0 only if the run succeeded."""
        from slipstream.devtools.local_run.inputs import LocalRun
        from slipstream.devtools.local_run.temporary_home import run_locally
        from slipstream.protocol.local_runs import Request

        secrets = (*_read("variable", self.variables), *_read("connection", self.connections))
        for each in secrets:
            os.environ.pop(each.overriding_variable, None)
        folder, file = (place, None) if place and place.is_dir() else (self.dags, place)
        asked = Request(file=os.path.abspath(file) if file else None, settings=secrets, **request)
        say = functools.partial(click.echo, err=output.wants_json())
        report = run_locally(LocalRun(asked, self.loading, folder, self.parallelism, self.retry_delay, say))

        from slipstream.devtools.local_run import reporter

        for line in reporter.summary(report):
            say(line)
        output.result(reporter.as_data(report))
        raise SystemExit(0 if report.account.run.state == "success" else 1)


def local_run_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options of a local run. The command receives their values as `setup`."""

    @functools.wraps(command)
    def with_setup(*, as_json: bool, **given: Any) -> Any:
        setup = Setup(*(given.pop(name) for name in Setup._fields))
        try:
            return command(setup=setup, **given)
        except SlipstreamError as error:
            raise SlipstreamError(output.inert(str(error))) from None

    variables = click.option("--variables", type=FILE, help="A file of variables: JSON, YAML or .env.")
    connections = click.option("--connections", type=FILE, help="A file of connections: JSON, YAML or .env.")
    return variables(connections(options.as_json(engine_options(with_setup))))


def conf_text(conf: Any) -> str:
    """The JSON text of a value that the `remote.conf` option has read. It must be an object."""
    text = "{}" if conf is None else bytes(conf).decode()
    if not text.startswith("{"):
        raise SlipstreamError("""--conf must be a JSON object; write it like '{"key": "value"}'""")
    return text


def _read(kind: "Kind", path: Path | None) -> list["Secret"]:
    from slipstream.protocol.local_runs import secrets_in

    return list(secrets_in(kind, str(path), path.read_bytes())) if path else []
