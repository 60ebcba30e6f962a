"""Rendering an operator's template fields. Jinja is loaded only for a string that needs it."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import is_not
from typing import TYPE_CHECKING, Any, ClassVar

from slipstream.common.conf import TRUST_VARIABLE
from slipstream.common.copying import ById
from slipstream.sdk.basics import Resolvable
from slipstream.sdk.runtime.context import Context
from slipstream.sdk.runtime.signatures import signature_info
from slipstream.sdk.templating.guard.built import BuiltTexts

if TYPE_CHECKING:
    from jinja2 import Environment

    from slipstream.sdk.authoring.dag import DAG

_MAY_HOLD_TAG = re.compile(r"\{[{%#]|\\u00")  # in JSON
_BEFORE_RENDERING = (
    "prepare_template",
    "resolve_template_files",
    "render_template_fields",
    "_do_render_template_fields",
    "render_template",
)

# The templates that rendering has overwritten in objects that tasks may share, as (holder, field, template).
_overwritten: list[tuple[object, str, object]] = []


def undo_nested_rendering() -> None:
    while _overwritten:
        setattr(*_overwritten.pop())


class LiteralValue(Resolvable):
    """Keeps a value from being rendered, or taken for the name of a template file."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def resolve(self, context: Mapping[str, Any]) -> Any:
        return self.value


literal = LiteralValue


_Reader = Callable[[object, str, None], Any]


def field_values(holder: object, read: _Reader = getattr, *, texts: bool = True) -> Iterable[object]:
    """All the values in an object's template fields, at any depth. Without `texts` it may omit strings."""
    pending = _own_fields(holder, read)
    if not texts and {str, type(None)} >= {*map(type, pending)}:
        return ()
    return _leaves(pending, read, holder)


def _leaves(pending: list[Any], read: _Reader = getattr, holder: object = None) -> Iterator[object]:
    seen = {id(holder): holder}
    while pending:
        value = pending.pop()
        if value is None or id(value) in seen:
            continue
        seen[id(value)] = value  # kept, so that its id is not used again
        kind = type(value)
        if issubclass(kind, dict):
            pending.extend(dict.values(value))
        elif issubclass(kind, list | tuple | set):
            pending.extend(value)
        else:
            yield value
            if not issubclass(kind, str | Templater):
                pending.extend(_own_fields(value, read))


def _own_fields(holder: object, read: _Reader) -> list[Any]:
    fields = read(holder, "template_fields", None)
    return (
        [read(holder, name, None) for name in field_names(fields)]
        if type(fields) is tuple or isinstance(fields, Collection)
        else []
    )


def field_names(fields: Iterable[str]) -> Iterable[str]:
    """The names of the fields. As in Airflow, `template_fields = ("sql")` without a comma is accepted."""
    return (fields,) if isinstance(fields, str) else fields


def has_conf(context: Mapping[str, Any]) -> bool:
    info = getattr(context.get("dag_run"), "info", None)
    return info is not None and info.conf != "{}"


def trusts_trigger_text(dag: object) -> bool:
    everywhere = os.environ.get(TRUST_VARIABLE, "").strip().lower() in ("1", "true", "t", "yes", "y", "on")
    return everywhere or getattr(dag, "trusts_trigger_text", False)


def is_guarded(context: Mapping[str, Any]) -> bool:
    return has_conf(context) and not trusts_trigger_text(context.get("dag"))


def code_in(holder: object, field: str) -> Iterator[tuple[list[str], str]]:
    """The parts of a field that are code: the keys that lead to each, and its language."""
    from slipstream.sdk.templating.guard.providers import code_fields_of

    languages = {"sql": "sql", **code_fields_of(holder)}
    for path, renderer in getattr(holder, "template_fields_renderers", {}).items():
        if renderer in ("bash", "hql") or str(renderer).endswith("sql"):
            languages[path] = "shell" if renderer == "bash" else "sql"
    for path, language in (languages | getattr(holder, "code_fields", {})).items():
        name, *keys = path.split(".")
        if name == field and language:
            yield keys, language


def _part(value: Any, keys: list[str]) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _texts(value: Any) -> set[str]:
    return {leaf for leaf in _leaves([value]) if isinstance(leaf, str)}


def _renders_itself(value: object) -> bool:
    """Whether a field holds a function that gives its value from `context` and `jinja_env`."""
    if not callable(value):
        return False
    with suppress(TypeError):
        return bool(signature_info(value).signature.bind(context=None, jinja_env=None))
    return False


class Templater:
    """The base class that renders template fields.

    Its methods have Airflow's names, as subclasses override them.
    """

    template_fields: Collection[str] = ()
    template_ext: Sequence[str] = ()
    render_template_as_native_obj: bool | None = None
    code_fields: ClassVar[Mapping[str, str | None]] = {}  # field -> "shell", "arguments", "sql" or None
    # Rendered strings that may hold text from the conf, by `id()`. They are never rendered again.
    _sdk_from_conf: Mapping[int, object] = {}
    _sdk_built: BuiltTexts | None = None  # of a task whose run is guarded

    def _sdk_dag(self) -> "DAG | None":
        raise NotImplementedError

    def _sdk_renders_natively(self) -> bool:
        if self.render_template_as_native_obj is not None:
            return self.render_template_as_native_obj
        dag = self._sdk_dag()
        return bool(dag and dag.render_template_as_native_obj)

    def _sdk_names_template_file(self, text: str) -> bool:
        return text.endswith(tuple(field_names(self.template_ext)))

    def _sdk_needs_jinja(self, text: str) -> bool:
        if (
            "{{" in text
            or "{%" in text
            or "{#" in text
            or "\r" in text
            or self._sdk_names_template_file(text)
        ):
            return True
        dag = self._sdk_dag()
        return self._sdk_renders_natively() or bool(dag and dag.jinja_environment_kwargs)

    def get_template_env(self, dag: "DAG | None" = None) -> "Environment":
        from slipstream.sdk.templating.jinja import environment

        return environment(dag or self._sdk_dag(), native=self._sdk_renders_natively())

    def prepare_template(self) -> None:
        """Called once the names of template files have been replaced by their contents."""

    def resolve_template_files(self) -> None:
        for name in field_names(self.template_fields):
            value = getattr(self, name, None)
            items = value if isinstance(value, list) else [value]
            contents = [self._sdk_content_of(item) for item in items]
            if any(map(is_not, contents, items)):
                setattr(self, name, contents if items is value else contents[0])
        self.prepare_template()

    def _sdk_content_of(self, item: Any) -> Any:
        if isinstance(item, str) and self._sdk_names_template_file(item):
            from jinja2 import TemplateNotFound

            env = self.get_template_env()
            with suppress(TemplateNotFound):  # rendering reports it, unless a subclass deals with the name
                return env.loader.get_source(env, item)[0] if env.loader else item
        return item

    def _sdk_sees_unrendered_fields(self) -> bool:
        """If no code but ours does, files are left for rendering to load, whose errors then name the file."""
        methods = (getattr(self, name) for name in _BEFORE_RENDERING)
        return not all(getattr(each, "__module__", "").startswith("slipstream.") for each in methods)

    def _sdk_watch_texts(self, params: Sequence[Mapping[str, Any]]) -> None:
        """From now on, a text that the fields do not hold yet may come from the conf."""
        if self._sdk_built is None:
            received = _texts([*getattr(self, "_sdk_received", {}).values()])
            self._sdk_built = BuiltTexts(self, _texts(_own_fields(self, getattr)) - received, params)
            self._sdk_built.accept_results(received)

    def render_template_fields(
        self, context: Mapping[str, Any], jinja_env: "Environment | None" = None
    ) -> None:
        self._do_render_template_fields(self, self.template_fields, context, jinja_env, {id(self)})

    def render_template(
        self,
        content: Any,
        context: Mapping[str, Any],
        jinja_env: "Environment | None" = None,
        seen_oids: set[int] | None = None,
    ) -> Any:
        if isinstance(content, str):
            return self._sdk_render_text(content, context, jinja_env)
        if isinstance(content, Resolvable):
            return content.resolve(context)
        seen = set() if seen_oids is None else seen_oids
        if isinstance(content, Context):  # it holds the conf
            return content
        if isinstance(content, dict):
            return {
                key: self.render_template(item, context, jinja_env, seen) for key, item in content.items()
            }
        if isinstance(content, list | tuple | set):
            items = [self.render_template(item, context, jinja_env, seen) for item in content]
            if isinstance(content, tuple):
                return type(content)(*items) if hasattr(content, "_fields") else tuple(items)
            return items if isinstance(content, list) else set(items)
        if render := getattr(type(content), "_sdk_rendered", None):
            return render(content, partial(self.render_template, context=context, jinja_env=jinja_env))
        if content is not None:
            self._render_nested_template_fields(content, context, jinja_env, seen)
        return content

    def _sdk_render_text(self, text: str, context: Mapping[str, Any], jinja_env: "Environment | None") -> Any:
        if id(text) in self._sdk_from_conf:
            return text
        if self._sdk_built:
            plainly = partial(self._sdk_render_plainly, context=context, jinja_env=jinja_env)
            return self._sdk_built.render(text, context, plainly)
        return self._sdk_render_plainly(text, context, jinja_env)

    def _sdk_render_plainly(
        self, text: str, context: Mapping[str, Any], jinja_env: "Environment | None"
    ) -> Any:
        if jinja_env is None and not self._sdk_needs_jinja(text):
            return text[:-1] if text.endswith("\n") else text  # all that Jinja would do to it
        from slipstream.sdk.templating import jinja

        env = jinja_env or self.get_template_env()
        template = (
            jinja.from_file(env, text) if self._sdk_names_template_file(text) else jinja.compiled(env, text)
        )
        return jinja.render(template, context)

    def _render_nested_template_fields(
        self, value: Any, context: Mapping[str, Any], jinja_env: "Environment | None", seen_oids: set[int]
    ) -> None:
        fields = getattr(value, "template_fields", None)
        if fields and id(value) not in seen_oids and not isinstance(value, type):
            seen_oids.add(id(value))
            self._do_render_template_fields(value, fields, context, jinja_env, seen_oids)

    def _do_render_template_fields(
        self,
        parent: Any,
        template_fields: Iterable[str],
        context: Mapping[str, Any],
        jinja_env: "Environment | None",
        seen_oids: set[int],
    ) -> None:
        was_sent_text = has_conf(context)
        built = self._sdk_built if was_sent_text else None
        for name in field_names(template_fields):
            try:
                value = getattr(parent, name)
                if built and parent is self:
                    built.find_in_field(name, _texts(value), context)
                elif built and not built.has_rendered:
                    # A provider may reach objects that do not list their own template fields.
                    built.accept(each for each in _texts(value) if id(each) not in self._sdk_from_conf)
                if _renders_itself(value):
                    rendered = value(context=context, jinja_env=jinja_env or self.get_template_env())
                else:
                    rendered = self.render_template(value, context, jinja_env, seen_oids)
                if was_sent_text:
                    self._sdk_keep_as_text(parent, name, value, rendered, context, jinja_env)
                if rendered is not value:
                    setattr(parent, name, rendered)
                    if parent is not self:
                        _overwritten.append((parent, name, value))
            except Exception as error:
                error.add_note(f"while rendering the template field {name!r}")
                raise

    def _sdk_keep_as_text(
        self,
        parent: object,
        name: str,
        source: Any,
        rendered: Any,
        context: Mapping[str, Any],
        jinja_env: "Environment | None",
    ) -> None:
        """Raises if the conf has become code in a field, and keeps it from being rendered a second time."""
        built = self._sdk_built
        for keys, language in code_in(parent, name) if is_guarded(context) else ():
            template, result = _part(source, keys), _part(rendered, keys)
            is_built = bool(built and not _texts(template).isdisjoint(built.in_fields))
            if result and (is_built or not self._sdk_is_own_text(template)):
                from slipstream.sdk.templating.guard.check import Guard
                from slipstream.sdk.templating.guard.returned import own_text

                again = partial(self.render_template, template, context, jinja_env)
                own = [*self._sdk_sources(template, jinja_env), built.own_text if built and is_built else ""]
                if is_computed := _renders_itself(source):
                    own.append(own_text(source))
                guard = Guard(name, language, context, "\0".join(own))
                guard.check(result, again if _texts(template) else None, from_python=is_built or is_computed)
        texts = [leaf for leaf in _leaves([rendered]) if isinstance(leaf, str)]
        if built:
            built.accept_results(texts)
        if texts and _MAY_HOLD_TAG.search(context["dag_run"].conf_text):
            self._sdk_from_conf = ById([*self._sdk_from_conf.values(), *texts])

    def _sdk_sources(self, template: Any, jinja_env: "Environment | None") -> Iterator[str]:
        """The DAG's own texts in a field, with a template file's content in place of its name."""
        for text in _leaves([template]):
            if isinstance(text, str) and id(text) not in getattr(self, "_sdk_received", ()):
                is_built = self._sdk_built and text in self._sdk_built.in_fields
                if self._sdk_names_template_file(text) and id(text) not in self._sdk_from_conf:
                    env = jinja_env or self.get_template_env()
                    assert env.loader
                    yield env.loader.get_source(env, text)[0]
                elif not is_built:
                    yield text

    def _sdk_is_own_text(self, source: Any) -> bool:
        received = getattr(self, "_sdk_received", ())
        return isinstance(source, str) and not self._sdk_needs_jinja(source) and id(source) not in received
