"""Running a Bash command as a task."""

import os
from collections.abc import Callable, Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from slipstream.core.dag.dialects import Dialect
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.exceptions import AirflowException, AirflowSkipException
from slipstream.sdk.operators.arguments import exit_codes
from slipstream.sdk.runtime.context import Context
from slipstream.sdk.unsupported import refuses

if TYPE_CHECKING:
    from jinja2 import Environment


@refuses("refresh_bash_command subprocess_hook")
class BashOperator(BaseOperator):
    """Runs a command, or a script file that is a template, and returns the last line of its output."""

    template_fields: Sequence[str] = ("bash_command", "env", "cwd")
    template_ext: Sequence[str] = (".sh", ".bash")
    code_fields: ClassVar[Mapping[str, str | None]] = {"bash_command": "shell"}
    ui_color = "#f0ede4"
    _sdk_is_script = False

    def __init__(
        self,
        *,
        bash_command: str,
        env: dict[str, str] | None = None,
        append_env: bool = False,
        output_encoding: str = "utf-8",
        skip_on_exit_code: int | Container[int] | None = 99,
        skip_exit_code: int | None = None,
        cwd: str | None = None,
        output_processor: Callable[[str], Any] = str,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if skip_exit_code is not None:
            skip_on_exit_code = skip_exit_code
            self._sdk_shows_version(Dialect.AIRFLOW2, "skip_exit_code")
        self.bash_command = bash_command
        self.env = env
        self.append_env = append_env
        self.output_encoding = output_encoding
        self.skip_on_exit_code = exit_codes(skip_on_exit_code)
        self.cwd = cwd
        self.output_processor = output_processor

    def _sdk_note_script(self) -> None:
        if isinstance(self.bash_command, str) and self._sdk_names_template_file(self.bash_command):
            self._sdk_is_script = True

    def resolve_template_files(self) -> None:
        self._sdk_note_script()
        super().resolve_template_files()

    def render_template_fields(
        self, context: Mapping[str, Any], jinja_env: "Environment | None" = None
    ) -> None:
        self._sdk_note_script()
        super().render_template_fields(context, jinja_env)

    def get_env(self, context: Context) -> dict[str, str]:
        if self.env is None:
            return dict(os.environ)
        for name, value in self.env.items():
            if not isinstance(value, str | bytes | os.PathLike):
                raise TypeError(f"env[{name!r}] must be a string, not {type(value).__name__}")
        of_task = {name: os.environ[name] for name in os.environ if name.startswith("AIRFLOW_CTX_")}
        return {**(os.environ if self.append_env else {}), **self.env, **of_task}

    def execute(self, context: Context) -> Any:
        from slipstream.sdk.operators import shell

        if self.cwd is not None and not os.path.isdir(self.cwd):
            raise AirflowException(f"cwd {self.cwd!r} is not a directory")
        # Inheriting the environment is much cheaper than passing a copy of it.
        inherits = self.env is None and type(self).get_env is BashOperator.get_env
        env = None if inherits else self.get_env(context)
        code, last_line = shell.run(
            self.bash_command,
            as_script=self._sdk_is_script,
            env=env,
            cwd=self.cwd,
            encoding=self.output_encoding,
        )
        if code in self.skip_on_exit_code:
            raise AirflowSkipException(f"the command returned exit code {code}")
        if code:
            raise AirflowException(shell.describe_exit_code(code))
        if last_line is not None:
            return self.output_processor(last_line)
        if self.do_xcom_push:
            raise AirflowException("the last line of output is too long for an XCom; set do_xcom_push=False")
        return None
