"""Tells a DAG's own texts from those that a task's code builds, which may hold text from the conf."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from types import FunctionType
from typing import Any


class BuiltTexts:
    """Belongs to one try of a run that has a conf. Most tasks build nothing, so the rest is imported late."""

    def __init__(self, operator: object, written: set[str], params: Sequence[Mapping[str, Any]]) -> None:
        """`written` is what the fields held before the conf could reach them. `params` have no conf."""
        self._operator_class, self._written, self._params = type(operator), written, params
        self._function = getattr(operator, "python_callable", None)
        self._known = set(written)
        # The built texts in the fields, each as a template. None is for one that is no template at all.
        self.in_fields: dict[str, str | None] = {}
        self.has_rendered = False  # the task's own fields, so what is rendered now was made while it ran

    def accept(self, texts: Iterable[str]) -> None:
        """Count texts as not built, unless they are already known to be."""
        self._known.update(texts)

    def accept_results(self, texts: Iterable[str]) -> None:
        """The same for rendered or pulled texts, except any that could pass for a template."""
        self.accept(text for text in texts if "{" not in text)

    def find_in_field(self, name: str, texts: set[str], context: Mapping[str, Any]) -> None:
        """This comes before rendering, since the guard renders the field again with another conf."""
        for text in texts - self._known:
            if text not in self._defaults:
                self.in_fields[text] = None if name == "params" else self._escaped(text, context)

    def render(self, text: str, context: Mapping[str, Any], plainly: Callable[[str], Any]) -> Any:
        """Render any text, with the tags that came from the conf left as they are."""
        if text in self.in_fields:
            template = self.in_fields[text]
        elif text in self._known or "{" not in text or "dag_run" not in context:
            return plainly(text)
        else:
            template = self._escaped(text, context)
        from slipstream.sdk.templating.guard.returned import unescaped

        return text if template is None else unescaped(plainly(template))

    @cached_property
    def own_text(self) -> str:
        """What the DAG's code may build from: the written texts, and the literals in its functions."""
        from slipstream.sdk.templating.guard.returned import own_text

        bases = [
            base for base in self._operator_class.__mro__ if not base.__module__.startswith("slipstream.")
        ]
        methods = [each for base in bases for each in vars(base).values() if type(each) is FunctionType]
        return "\0".join([*self._written, *self._defaults, *map(own_text, [*methods, self._function])])

    @cached_property
    def _defaults(self) -> set[str]:
        """A param's default is the DAG's own text, whoever sends it."""
        from slipstream.sdk.templating.guard.check import texts_in

        return set(texts_in([list(params.values()) for params in self._params]))

    def _escaped(self, text: str, context: Mapping[str, Any]) -> str | None:
        from slipstream.sdk.templating.guard.check import texts_in
        from slipstream.sdk.templating.guard.returned import escape_conf_tags

        braced = (each for each in texts_in(context["dag_run"].conf) if "{" in each)
        sent = [each for each in braced if each not in self._defaults]
        return None if text in sent else escape_conf_tags(text, self.own_text, sent)
