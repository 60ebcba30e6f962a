"""The base of the operators behind `@task` and its variants, ours and the providers'."""

import ast
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from slipstream.sdk import scope
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.runtime import context as contexts
from slipstream.sdk.runtime.signatures import signature_info
from slipstream.sdk.templating.rendering import code_in, field_names, has_conf, is_guarded

if TYPE_CHECKING:
    from jinja2 import Environment

    from slipstream.sdk.authoring.dag import DAG
    from slipstream.sdk.authoring.groups import TaskGroup

_FILLED_BY_FUNCTIONS = "bash_command", "sql", "queries"


def get_unique_task_id(task_id: str, dag: "DAG | None" = None, task_group: "TaskGroup | None" = None) -> str:
    _, group = scope.place(dag, task_group)
    return group._sdk_unused_name(task_id) if group else task_id


class DecoratedOperator(BaseOperator):
    """A mixin that turns an operator into a kind of `@task`. It must come first among the base classes."""

    custom_operator_name: str | None = "@task"
    template_fields: Sequence[str] = ("op_args", "op_kwargs")
    shallow_copy_attrs: Collection[str] = ("python_callable",)
    _sdk_fields_rendered = False
    _sdk_passed_on: Collection[str] = ()  # the arguments that later constructors in the MRO also take

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        later = cls.__mro__[cls.__mro__.index(DecoratedOperator) + 1 :]
        inits = [vars(base).get("__init__") for base in later]
        taken = {name for init in inits for name in getattr(init, "operator_arguments", ())}
        cls._sdk_passed_on = taken & {"python_callable", "op_args", "op_kwargs"}
        if cls.template_fields is DecoratedOperator.template_fields:  # ours would hide the operator's
            hidden = field_names(super(DecoratedOperator, cls).template_fields)  # noqa: UP008
            missing = [name for name in cls.template_fields if name not in hidden]
            cls.template_fields = (*missing, *hidden)

    def __init__(
        self,
        *,
        task_id: str,
        python_callable: Callable[..., Any],
        op_args: Collection[Any] | None = None,
        op_kwargs: Mapping[str, Any] | None = None,
        kwargs_to_upstream: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        callee, defaults = signature_info(python_callable), kwargs["default_args"]
        op_args, op_kwargs = op_args or (), op_kwargs or {}
        try:
            given = callee.signature.bind_partial(*op_args, **op_kwargs).arguments
        except TypeError as error:
            raise TypeError(f"task {task_id!r} {error}") from None
        inherited = {
            name: defaults[name] for name in callee.keywords if name in defaults and name not in given
        }
        for name in callee.required:
            if name not in given and name not in inherited and name not in contexts.KEYS:
                raise TypeError(f"task {task_id!r} is missing the argument {name!r}")
        self.python_callable = python_callable
        self.op_args = op_args
        self.op_kwargs: Mapping[str, Any] = {**inherited, **op_kwargs}
        passed = {**(kwargs_to_upstream or {}), **{name: getattr(self, name) for name in self._sdk_passed_on}}
        task_id = get_unique_task_id(task_id, kwargs.get("dag"), kwargs.get("task_group"))
        super().__init__(task_id=task_id, **passed, **kwargs)

    def get_python_source(self) -> str:
        """The function's unindented source for a container, without the decorators that made it a task."""
        text = inspect.getsource(self.python_callable)
        nodes = ast.walk(ast.parse(f"if True:\n{text}" if text[0].isspace() else text))
        definition = next(node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
        ours = ("task.", "setup", "teardown")
        definition.decorator_list = [
            d for d in definition.decorator_list if not ast.unparse(d).startswith(ours)
        ]
        return ast.unparse(definition)

    def render_template_fields(
        self, context: Mapping[str, Any], jinja_env: "Environment | None" = None
    ) -> None:
        self._sdk_fields_rendered = False
        super().render_template_fields(context, jinja_env)
        self._sdk_fields_rendered = True

    def _sdk_render_text(self, text: str, context: Mapping[str, Any], jinja_env: "Environment | None") -> Any:
        """Render a string.

        One that is rendered after the fields is the function's return value, which may hold text from the
        conf.
        """
        if not (self._sdk_fields_rendered and has_conf(context)):
            return super()._sdk_render_text(text, context, jinja_env)
        if id(text) in self._sdk_from_conf:
            return text
        from slipstream.sdk.templating.guard.check import Guard
        from slipstream.sdk.templating.guard.returned import own_text, renderer

        plainly = partial(self._sdk_render_plainly, context=context, jinja_env=jinja_env)
        render = renderer(text, own_text(self.python_callable), context["dag_run"].conf, plainly)
        result = render()
        for field in _FILLED_BY_FUNCTIONS if is_guarded(context) else ():
            for _, language in code_in(self, field) if field in self.template_fields else ():
                guard = Guard(field, language, context, own_text(self.python_callable))
                guard.check(result, render, from_python=True)
        return result
