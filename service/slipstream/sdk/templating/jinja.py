"""A DAG's Jinja environment, with its filters."""

import os
import re
import shlex
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, cast

from jinja2 import BaseLoader, Environment, StrictUndefined, Template, TemplateNotFound, Undefined
from jinja2.loaders import split_template_path
from jinja2.nativetypes import NativeEnvironment
from jinja2.sandbox import SandboxedEnvironment, is_internal_attribute

from slipstream.sdk.runtime import channel
from slipstream.sdk.runtime.context import DATE_FORMATS, Context
from slipstream.sdk.runtime.reporting import say
from slipstream.sdk.templating.guard import check  # noqa: F401  (so that the fork server imports it)

if TYPE_CHECKING:
    from slipstream.sdk.authoring.dag import DAG

_AMBIGUOUS_BACKSLASH = re.compile(r"\\(?:'|\Z)")


class _WithPlugins(Environment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        found = super().getattr(obj, attribute)
        if isinstance(found, Undefined) and obj is sys.modules.get("slipstream.sdk.macros", self):
            from slipstream.sdk.templating.plugins import macros_of

            return macros_of(attribute) or found
        return found


class _NativeEnvironment(_WithPlugins, NativeEnvironment):
    pass


class _TextEnvironment(_WithPlugins, SandboxedEnvironment):
    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """As in Airflow, a template may read `_private` attributes, but not Python's internals."""
        return not is_internal_attribute(obj, attr)


class _VersionLoader(BaseLoader):
    """Reads template files as the run's code version has them."""

    def __init__(self, searchpath: Sequence[str]) -> None:
        self.searchpath = searchpath

    def get_source(self, environment: Environment, template: str) -> tuple[str, str, Callable[[], bool]]:
        for folder in self.searchpath:
            path = os.path.abspath(os.path.join(folder, *split_template_path(template)))
            content = channel.current().read_file(path)
            if content is not None:
                _say_if_changed(path, content)
                return content.decode(), path, lambda: False
        raise TemplateNotFound(template, f"no template file {template!r} in {', '.join(self.searchpath)}")


@cache  # the guard renders a field twice
def _say_if_changed(path: str, pinned: bytes) -> None:
    with suppress(OSError), open(path, "rb") as file:
        if file.read() != pinned:
            say(f"{path} has changed since this run began. The task renders it as it was then.")


def shell_quote(value: object) -> str:
    """One word for Bash, or one for each item of a list."""
    if isinstance(value, list | tuple):
        return " ".join(map(shell_quote, value))
    return shlex.quote(str(value))


def sql_quote(value: object) -> str:
    """A literal of standard SQL, or one for each item of a list."""
    if isinstance(value, list | tuple):
        return ", ".join(map(sql_quote, value))
    if value is None:
        return "NULL"
    if isinstance(value, int | float):
        return str(value).upper() if value >= 0 else f"({value})"  # after a minus it would begin a comment
    if _AMBIGUOUS_BACKSLASH.search(text := str(value)):
        raise ValueError(
            "sql_quote cannot quote a backslash before a quote or at the end, as databases disagree on it; "
            "pass the value with parameters="
        )
    return "'" + text.replace("'", "''") + "'"


def _skipping_none(format_date: Callable[[Any], str]) -> Callable[[Any], str | None]:
    return lambda value: None if value is None else format_date(value)


_FILTERS = {name: _skipping_none(format_date) for name, format_date in DATE_FORMATS.items()}


def environment(dag: "DAG | None", *, native: bool) -> Environment:
    if dag is None:
        return _new_environment(native, {})
    if native not in dag._sdk_template_envs:
        folders = [dag.folder, *map(os.fspath, dag.template_searchpath or ())]
        options = {"loader": _VersionLoader(folders), "undefined": dag.template_undefined or StrictUndefined}
        env = _new_environment(native, options | (dag.jinja_environment_kwargs or {}))
        env.globals.update(dag.user_defined_macros or {})
        env.filters.update(dag.user_defined_filters or {})
        dag._sdk_template_envs[native] = env
    return dag._sdk_template_envs[native]


def _new_environment(native: bool, options: dict[str, Any]) -> Environment:
    defaults: dict[str, Any] = {"undefined": StrictUndefined, "extensions": ["jinja2.ext.do"]}
    env = (_NativeEnvironment if native else _TextEnvironment)(**defaults | options)
    env.filters.update(_FILTERS, shell_quote=shell_quote, sql_quote=sql_quote)
    return env


def compiled(env: Environment, source: str) -> Template:
    """Compile a template, and cache it on the environment so that tasks inherit it from their fork server."""
    templates: dict[str, Template] = vars(env).setdefault("inline_templates", {})
    if source not in templates:
        templates[source] = env.from_string(source)
    return templates[source]


def from_file(env: Environment, name: str) -> Template:
    try:
        return env.get_template(name)
    except TemplateNotFound as error:
        error.add_note("its ending makes it the name of a template file; if it is not, add a space after it")
        raise


def render(template: Template, context: Mapping[str, Any]) -> Any:
    """Like `Template.render`, but it does not copy the context, which would compute all of its values."""
    layers: list[Any] = [context, template.globals]
    if isinstance(context, Context):
        layers = [context.listed(), template.globals, context]
    names = template.new_context(cast(dict[str, Any], ChainMap(*layers)), shared=True)
    env = template.environment
    try:
        return env.concat(template.root_render_func(names))
    except Exception:
        env.handle_exception()  # raises it again, with the template's lines in the traceback


# Jinja builds its lexer on first use. Doing that on import means that the fork server does it once.
_new_environment(False, {}).from_string("{{ name }}")
