"""`@task.bash`: a function that gives the command to run."""

from typing import Any

from slipstream.sdk.authoring.decorated import DecoratedOperator
from slipstream.sdk.operators.bash import BashOperator
from slipstream.sdk.operators.python import determine_kwargs
from slipstream.sdk.runtime.context import Context


class BashTask(DecoratedOperator, BashOperator):
    custom_operator_name = "@task.bash"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(bash_command="", **kwargs)

    def execute(self, context: Context) -> Any:
        context.update(self.op_kwargs)
        function = self.python_callable
        source = function(*self.op_args, **determine_kwargs(function, self.op_args, context))
        if not isinstance(source, str) or not source.strip():
            raise TypeError(f"a @task.bash function must return a command, not {source!r:.100}")
        self._sdk_is_script = self._sdk_names_template_file(source)
        self.bash_command = self.render_template(source, context)
        return super().execute(context)
