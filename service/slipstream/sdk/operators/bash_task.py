"""`@task.bash`: a function that gives the command to run."""

import re
from collections.abc import Callable, Iterator, Sequence
from inspect import unwrap
from types import CodeType
from typing import Any

from slipstream.sdk.context import Context
from slipstream.sdk.decorators import DecoratedOperator
from slipstream.sdk.guard.check import Guard, TriggerTextError, from_conf, texts_in
from slipstream.sdk.operators.bash import BashOperator
from slipstream.sdk.operators.python import determine_kwargs
from slipstream.sdk.templating import has_conf, is_guarded

_TAG_START = re.compile(r"\{(?=([{%#][^{}]*+\}?))")
_BRACE = "\U0010fffe"  # not a character, so it can stand in for one while Jinja reads the text


class _CommandFunction(BashOperator):
    template_fields: Sequence[str] = ("op_args", "op_kwargs", *BashOperator.template_fields)

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any],
        op_args: Sequence[Any],
        op_kwargs: dict[str, Any],
        **kwargs: Any,
    ) -> None:
        super().__init__(bash_command="", **kwargs)
        self.python_callable = python_callable
        self.op_args = op_args
        self.op_kwargs = op_kwargs

    def execute(self, context: Context) -> Any:
        context.update(self.op_kwargs)
        function = self.python_callable
        source = function(*self.op_args, **determine_kwargs(function, self.op_args, context))
        if not isinstance(source, str) or not source.strip():
            raise TypeError(f"a @task.bash function must return a command, not {source!r:.100}")
        self._is_script = self.names_template_file(source)
        template = self._shielded(source, context) if has_conf(context) else source

        def render() -> Any:
            command = self.render_template(template, context)
            return command.replace(_BRACE, "{") if isinstance(command, str) else command

        self.bash_command = render()
        if is_guarded(context):
            Guard("bash_command", "shell", context).check(self.bash_command, render, from_python=True)
        return super().execute(context)

    def _shielded(self, source: str, context: Context) -> str:
        """The function's result is a template, but not those parts of it that came from the conf."""
        braced = [text for text in texts_in(context["dag_run"].conf) if "{" in text]
        if not braced:
            return source
        copied = from_conf(source, braced)
        own = "\n".join(_literals(getattr(unwrap(self.python_callable), "__code__", None)))
        sent = "\n".join(braced).lower()

        def shield(start: re.Match[str]) -> str:
            tag = "{" + start[1]
            if start.start() not in copied or (tag in own and tag.lower() not in sent):
                return "{"
            if tag in own:
                raise TriggerTextError(
                    f"both the function and the run's conf hold {tag!r:.100}, and only the function's is a "
                    "template; pass the conf's text with env="
                )
            return _BRACE

        return _TAG_START.sub(shield, source)


class BashTask(DecoratedOperator, _CommandFunction):
    custom_operator_name = "@task.bash"


def _literals(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, CodeType | tuple):
        for constant in value.co_consts if isinstance(value, CodeType) else value:
            yield from _literals(constant)
