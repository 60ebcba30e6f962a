"""A sensor that runs a Bash command."""

from collections.abc import Sequence
from typing import Any, ClassVar

from slipstream.sdk.exceptions import AirflowFailException
from slipstream.sdk.operators import shell
from slipstream.sdk.runtime.context import Context
from slipstream.sdk.sensors.base import BaseSensorOperator


class BashSensor(BaseSensorOperator):
    """Waits until the command exits with 0. If `retry_exit_code` is given, any other nonzero code fails."""

    template_fields: Sequence[str] = ("bash_command", "env")
    code_fields: ClassVar[dict[str, str]] = {"bash_command": "shell"}

    def __init__(
        self,
        *,
        bash_command: str,
        env: dict[str, str] | None = None,
        output_encoding: str = "utf-8",
        retry_exit_code: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.bash_command = bash_command
        self.env = env
        self.output_encoding = output_encoding
        self.retry_exit_code = retry_exit_code

    def poke(self, context: Context) -> bool:
        code, _ = shell.run(
            self.bash_command, as_script=False, env=self.env, cwd=None, encoding=self.output_encoding
        )
        if code and self.retry_exit_code not in (None, code):
            raise AirflowFailException(shell.describe_exit_code(code))
        return code == 0
