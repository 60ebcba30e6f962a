"""Rendering an operator's template fields. Jinja is loaded only for a string that needs it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jinja2 import Environment

    from slipstream.sdk.dag import DAG


class Resolvable:
    """A placeholder in a template field. What it resolves to is never rendered as a template."""

    def resolve(self, context: Mapping[str, Any]) -> Any:
        raise NotImplementedError


class LiteralValue(Resolvable):
    """Keeps a value from being rendered, or taken for the name of a template file."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def resolve(self, context: Mapping[str, Any]) -> Any:
        return self.value


literal = LiteralValue


_Reader = Callable[[object, str, None], Any]


def field_values(holder: object, read: _Reader = getattr) -> Iterator[object]:
    """All that lies in an object's template fields, at any depth."""
    pending, seen = _own_fields(holder, read), {id(holder): holder}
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
        [read(holder, name, None) for name in field_names(fields)] if isinstance(fields, Collection) else []
    )


def field_names(fields: Iterable[str]) -> Iterable[str]:
    """Forgives `template_fields = ("sql")`, as Airflow does."""
    return (fields,) if isinstance(fields, str) else fields


class Templater:
    """The rendering half of an operator. Subclasses override these methods, so they have Airflow's names."""

    template_fields: Collection[str] = ()
    template_ext: Sequence[str] = ()
    render_template_as_native_obj: bool | None = None

    def get_dag(self) -> "DAG | None":
        raise NotImplementedError

    def renders_natively(self) -> bool:
        if self.render_template_as_native_obj is not None:
            return self.render_template_as_native_obj
        dag = self.get_dag()
        return bool(dag and dag.render_template_as_native_obj)

    def names_template_file(self, text: str) -> bool:
        return text.endswith(tuple(field_names(self.template_ext)))

    def needs_jinja(self, text: str) -> bool:
        if "{{" in text or "{%" in text or "{#" in text or "\r" in text or self.names_template_file(text):
            return True
        dag = self.get_dag()
        return self.renders_natively() or bool(dag and dag.jinja_environment_kwargs)

    def get_template_env(self, dag: "DAG | None" = None) -> "Environment":
        from slipstream.sdk.jinja import environment

        return environment(dag or self.get_dag(), native=self.renders_natively())

    def prepare_template(self) -> None:
        """Called before the fields are rendered."""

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
            return self._render_text(content, context, jinja_env)
        if isinstance(content, Resolvable):
            return content.resolve(context)
        seen = set() if seen_oids is None else seen_oids
        if isinstance(content, dict):
            return {
                key: self.render_template(item, context, jinja_env, seen) for key, item in content.items()
            }
        if isinstance(content, list | tuple | set):
            items = [self.render_template(item, context, jinja_env, seen) for item in content]
            if isinstance(content, tuple):
                return type(content)(*items) if hasattr(content, "_fields") else tuple(items)
            return items if isinstance(content, list) else set(items)
        if content is not None:
            self._render_nested_template_fields(content, context, jinja_env, seen)
        return content

    def _render_text(self, text: str, context: Mapping[str, Any], jinja_env: "Environment | None") -> Any:
        if jinja_env is None and not self.needs_jinja(text):
            return text[:-1] if text.endswith("\n") else text  # all that Jinja would do to it
        from slipstream.sdk import jinja

        env = jinja_env or self.get_template_env()
        template = jinja.from_file(env, text) if self.names_template_file(text) else jinja.compiled(env, text)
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
        for name in field_names(template_fields):
            try:
                value = getattr(parent, name)
                rendered = self.render_template(value, context, jinja_env, seen_oids)
                if rendered is not value:
                    setattr(parent, name, rendered)
            except Exception as error:
                error.add_note(f"while rendering the template field {name!r}")
                raise
