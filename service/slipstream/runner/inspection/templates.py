"""Reports what would keep a task's templates from rendering, without rendering them."""

import os
import re
from collections.abc import Iterator
from types import SimpleNamespace
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined, TemplateNotFound, TemplateSyntaxError, meta, nodes

from slipstream.common.words import looks_like_template
from slipstream.protocol.diagnostics import Diagnostic, Kind, Severity
from slipstream.runner.inspection import trigger_text
from slipstream.runner.inspection.source_locations import Place, Subject
from slipstream.runner.inspection.trigger_text import member
from slipstream.sdk import macros
from slipstream.sdk.authoring.checks import suggestion
from slipstream.sdk.authoring.decorated import DecoratedOperator
from slipstream.sdk.authoring.expansion import CrossProduct
from slipstream.sdk.authoring.mapped import MappedOperator
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.runtime import context
from slipstream.sdk.templating import jinja, plugins  # noqa: F401  (jinja is here to be preloaded)
from slipstream.sdk.templating.rendering import code_in, field_names, field_values, trusts_trigger_text

_TAG = re.compile(r"\{[{%].*?(?:[}%]\}|$)")
_RENDERING = ("render_template_fields", "render_template", "_do_render_template_fields")
_GIVEN_BY_JINJA = frozenset({"loop", "caller", "varargs", "kwargs", "self", "super"})
_MAY_BE_UNDEFINED = frozenset({"defined", "undefined", "default", "d"})
_NAMES = context.KEYS - {"templates_dict"}  # which is set only once the fields are rendered
_LONGEST_NAME = 100
_QUOTING = {
    "shell": ("command", 'Quote it with | shell_quote, or pass it in env= and write "$NAME"'),
    "sql": ("statement", "Quote it with | sql_quote, or pass it in parameters="),
}
_UNRENDERED = {
    "pool": (Severity.ERROR, "the task waits for ever for a pool"),
    "queue": (Severity.WARNING, "under Celery the task waits for ever for a worker of a queue"),
}


class _Field(NamedTuple):
    task: BaseOperator
    name: str
    language: str | None  # if it is code
    env: Environment


class _Template(NamedTuple):
    text: str
    path: str | None = None  # of its file
    inherited: frozenset[str] = frozenset()  # the names that a template which includes it has set


def inspect(subject: Subject) -> Iterator[Diagnostic]:
    yield from _never_rendered(subject)
    seen = set()
    for task in subject.dag.tasks:
        for name, language, text in _texts(task):
            key = (text, language, task.operator_class, task._sdk_names_template_file(text), *task.params)
            if key not in seen:
                seen.add(key)
                reader = _Reader(subject, _Field(task, name, language, task.get_template_env()))
                yield from (
                    reader.file(text) if task._sdk_names_template_file(text) else reader.read(_Template(text))
                )


def _never_rendered(subject: Subject) -> Iterator[Diagnostic]:
    """The scheduler reads these arguments before the task starts. Those that are numbers fail the parse."""
    seen = set()
    for spec in subject.spec.tasks:
        for name, text in (("pool", spec.pool), ("queue", spec.queue)):
            # An operator that renders `queue` means a queue of another system.
            is_own_field = name == "queue" and name in spec.template_fields
            if looks_like_template(text) and not is_own_field and (name, text) not in seen:
                seen.add((name, text))
                severity, effect = _UNRENDERED[name]
                yield subject.diagnostic(
                    severity,
                    Kind.BAD_TEMPLATE,
                    f"{name} is never rendered, so {effect} named {text!r}",
                    f"Name one {name}. To limit each caller, trigger with a concurrency_key "
                    "and set the DAG's max_active_runs_per_key.",
                    task=subject.dag.task_dict[spec.task_id],
                )


def _texts(task: BaseOperator) -> Iterator[tuple[str, str | None, str]]:
    """Each template, with its field and the language of the code that it makes."""
    for name, value in _fields(task):
        if not (texts := _templates_in(value, task)):
            continue
        languages = {}
        for keys, language in code_in(task.operator_class if task.is_mapped else task, name):
            part = value
            for key in keys:
                part = part.get(key) if isinstance(part, dict) else None
            languages.update(dict.fromkeys(_templates_in(part, task), language))
        yield from ((name, languages.get(text), text) for text in texts)


def _templates_in(value: object, task: BaseOperator) -> list[str]:
    leaves = field_values(SimpleNamespace(template_fields=("value",), value=value))
    return [leaf for leaf in leaves if isinstance(leaf, str) and task._sdk_needs_jinja(leaf)]


def _fields(task: BaseOperator) -> Iterator[tuple[str, object]]:
    if not isinstance(task, MappedOperator):
        yield from ((name, getattr(task, name, None)) for name in field_names(task.template_fields))
        return
    given = [*task.partial_kwargs["default_args"].items(), *task.partial_kwargs.items()]
    over = task.expand_input
    if isinstance(over, CrossProduct):
        mapped = list(zip(over.names, over.parts, strict=True))
    else:
        elements = over.parts[0] if isinstance(over.parts[0], list | tuple) else ()
        mapped = [item for each in elements if isinstance(each, dict) for item in each.items()]
    if issubclass(task.operator_class, DecoratedOperator):
        mapped = [("op_kwargs", value) for _, value in mapped]
    fields = set(field_names(task.operator_class.template_fields))
    yield from ((name, value) for name, value in [*dict(given).items(), *mapped] if name in fields)


class _Reader:
    """Reads one template of a field, and those that it includes."""

    def __init__(self, subject: Subject, field: _Field) -> None:
        self._subject, self._field = subject, field
        self._task, self._env = field.task, field.env
        self._files: set[str] = set()
        # An operator that renders in its own way may add to the context, or never render a field.
        self._renders_itself = any(
            not getattr(self._task.operator_class, method).__module__.startswith(("slipstream.", "airflow."))
            for method in _RENDERING
        )

    def file(
        self, name: str, inherited: frozenset[str] = frozenset(), at: Place | None = None
    ) -> Iterator[Diagnostic]:
        if name in self._files or self._env.loader is None:
            return
        self._files.add(name)
        try:
            text, path, _ = self._env.loader.get_source(self._env, name)
        except TemplateNotFound:
            yield from self._missing_file(name, at)
        except UnicodeDecodeError:
            message = f"the template file {name!r} is not UTF-8"
            yield self._diagnostic(Severity.ERROR, Kind.BAD_TEMPLATE, at, message, "Save it as UTF-8.")
        else:
            yield from self.read(_Template(text, path, inherited))

    def read(self, template: _Template) -> Iterator[Diagnostic]:
        try:
            tree = self._env.parse(template.text)
        except TemplateSyntaxError as error:
            fix = "Correct it. Braces that are not meant for Jinja go between {% raw %} and {% endraw %}."
            place = self._place(template, error.lineno)
            message = f"{self._field.name} is not a valid template: {error.message}"
            if not self._renders_itself:
                yield self._diagnostic(Severity.ERROR, Kind.BAD_TEMPLATE, place, message, fix)
            return
        parts = list(tree.find_all(nodes.Node))
        if not self._renders_itself:
            unknown = list(self._unknown_filters(template, parts))
            yield from unknown or self._unknown_names(template, tree, parts)
            yield from self._unknown_members(template, parts)
        if self._field.language in _QUOTING and not trusts_trigger_text(self._subject.dag):
            yield from self._trigger_text(template, tree, self._field.language)
        for part in parts:
            if (
                isinstance(part, nodes.Include | nodes.Extends | nodes.Import | nodes.FromImport)
                and isinstance(part.template, nodes.Const)
                and not getattr(part, "ignore_missing", False)
            ):
                names = template.inherited | _bound_in(parts)
                yield from self.file(part.template.value, names, self._place(template, part.lineno))

    def _missing_file(self, name: str, at: Place | None) -> Iterator[Diagnostic]:
        if self._renders_itself:
            return
        places = self._subject.places
        shown = name if len(name) <= _LONGEST_NAME else f"...{name[-_LONGEST_NAME:]}"
        message = f"{self._field.name} names the template file {shown!r}, which is not found"
        searched = map(os.fspath, self._subject.dag.template_searchpath)
        severity, fix = (
            Severity.ERROR,
            "Put it beside the DAG's file, or add its folder to template_searchpath.",
        )
        if not at and re.search(r"\s|\{", name):
            fix = "Its ending makes it the name of a template file. If it is not one, add a space after it."
        elif outside := [folder for folder in searched if places.sources.name_of(folder) is None]:
            severity = Severity.WARNING
            fix = f"The task fails unless the server has it in {outside[0]}, or a task writes it there."
        elif not at and name.startswith("/"):
            fix = "A template's path is never absolute. To run the script as it is, add a space after it."
        at = at or places.of_text(name.splitlines()[-1].strip(), places.of_task(self._task))
        yield self._diagnostic(severity, Kind.BAD_TEMPLATE, at, message, fix)

    def _unknown_filters(self, template: _Template, parts: list[nodes.Node]) -> Iterator[Diagnostic]:
        for part in parts:
            if isinstance(part, nodes.Filter | nodes.Test):
                is_filter = isinstance(part, nodes.Filter)
                what, known = ("filter", self._env.filters) if is_filter else ("test", self._env.tests)
                if part.name not in known:
                    yield self._diagnostic(
                        Severity.ERROR,
                        Kind.UNDEFINED_NAME,
                        self._place(template, part.lineno, part.name),
                        f"{self._field.name} has no {what} {part.name!r}{suggestion(part.name, known)}",
                        "Correct it, or add it to the DAG's user_defined_filters."
                        if is_filter
                        else "Correct it.",
                    )

    def _unknown_names(
        self, template: _Template, tree: nodes.Template, parts: list[nodes.Node]
    ) -> Iterator[Diagnostic]:
        given = {*self._env.globals, *template.inherited, *_GIVEN_BY_JINJA}
        allowed_for = {node.name for node in _tested(parts) if isinstance(node, nodes.Name)}
        read = {
            part.name: part
            for part in reversed(parts)
            if isinstance(part, nodes.Name) and part.ctx == "load" and part.name not in given | allowed_for
        }
        # Only a template that sets names needs Jinja's analysis of scopes, which costs as much as compiling.
        free = read.keys() if _bound_in(parts).isdisjoint(read) else meta.find_undeclared_variables(tree)
        for name in sorted(free & read.keys()):
            if name not in _NAMES:
                yield self._undefined(
                    self._place(template, read[name].lineno, name),
                    f"{name!r} is undefined in {self._field.name}{suggestion(name, _NAMES | given)}",
                    "Correct it, or add it to the DAG's user_defined_macros. "
                    "A template does not see the file's Python variables.",
                )
            elif name in context.DATED_KEYS and not _asks_for_date(parts):
                yield self._diagnostic(
                    Severity.WARNING,
                    Kind.UNDATED_RUN,
                    self._place(template, read[name].lineno, name),
                    f"{name!r} is undefined in {self._field.name} when a run has no logical date",
                    "Use dag_run.run_after, which every run has, as in {{ dag_run.run_after | ds }}.",
                )

    def _unknown_members(self, template: _Template, parts: list[nodes.Node]) -> Iterator[Diagnostic]:
        own = {*self._env.globals, *template.inherited, *_bound_in(parts)}
        for part in parts:
            holder, key = member(part) or (None, None)
            if not (isinstance(holder, nodes.Name) and isinstance(key, str)) or holder.name in own:
                continue
            if holder.name == "params":
                known = {*self._subject.dag.params, *self._task.params}
                is_known = key in known or hasattr(dict, key) or _asks_for_param(key, parts)
                fix = "Declare it in params=, with a default. Until then, a run fails unless its conf has it."
            elif holder.name == "macros":
                known = {*macros.__all__, *macros.LIBRARIES}
                is_known = key in known or key in vars(macros) or plugins.macros_of(key) is not None
                fix = "Correct it. A plugin's macros are macros.PLUGIN.NAME, from the plugins folder."
            elif holder.name == "var":
                known = {"value", "json"}
                is_known = key in known or hasattr(dict, key)
                fix = f"Write var.value.{key}, or var.json.{key}."
            else:
                continue
            if not (is_known or (holder.name, key) in map(_dotted, _tested(parts))):
                yield self._undefined(
                    self._place(template, part.lineno, key),
                    f"'{holder.name}.{key}' is undefined in {self._field.name}{suggestion(key, known)}",
                    fix,
                    Kind.UNDEFINED_PARAM if holder.name == "params" else Kind.UNDEFINED_NAME,
                )

    def _trigger_text(self, template: _Template, tree: nodes.Template, language: str) -> Iterator[Diagnostic]:
        what, fix = _QUOTING[language]
        for part, source in trigger_text.written_out(tree, self._subject.dag.params):
            yield self._diagnostic(
                Severity.WARNING,
                Kind.TRIGGER_TEXT,
                self._place(template, part.lineno, re.findall(r"\w+", source)[-1]),
                f"{source} goes into {self._field.name} unquoted, so the task is refused "
                f"when a trigger's text would change the {what}",
                f"{fix}. Or narrow it, as a Param with a type, an enum or a pattern.",
            )

    def _undefined(
        self, place: Place, message: str, fix: str, kind: Kind = Kind.UNDEFINED_NAME
    ) -> Diagnostic:
        fails = issubclass(self._env.undefined, StrictUndefined)
        return self._diagnostic(Severity.ERROR if fails else Severity.WARNING, kind, place, message, fix)

    def _diagnostic(
        self, severity: Severity, kind: Kind, place: Place | None, message: str, fix: str
    ) -> Diagnostic:
        return self._subject.diagnostic(severity, kind, message, fix, task=self._task, place=place)

    def _place(self, template: _Template, line: int, word: str = "") -> Place:
        places = self._subject.places
        if template.path:
            return Place(places.sources.name_of(template.path) or template.path, line)
        text = "".join(template.text.split("\n")[line - 1 : line]).strip()
        tag = next((tag for tag in _TAG.findall(text) if word in tag), text)
        task = places.of_task(self._task)
        return places.of_text(tag, task) if tag else task


def _bound_in(parts: list[nodes.Node]) -> frozenset[str]:
    names = set()
    for part in parts:
        if isinstance(part, nodes.Macro) or (isinstance(part, nodes.Name) and part.ctx != "load"):
            names.add(part.name)
        elif isinstance(part, nodes.Import):
            names.add(part.target)
        elif isinstance(part, nodes.FromImport):
            names.update(name if isinstance(name, str) else name[1] for name in part.names)
    return frozenset(names)


def _tested(parts: list[nodes.Node]) -> Iterator[nodes.Node]:
    """The expressions that the template allows to be undefined, as with `is defined` or `default`."""
    for part in parts:
        if isinstance(part, nodes.Filter | nodes.Test) and part.name in _MAY_BE_UNDEFINED and part.node:
            yield part.node


def _dotted(node: nodes.Node) -> tuple[str, object] | None:
    holder, key = member(node) or (None, None)
    return (holder.name, key) if isinstance(holder, nodes.Name) else None


def _asks_for_param(key: str, parts: list[nodes.Node]) -> bool:
    """Whether the template checks for the param, as in `"key" in params` or `params.get("key")`."""
    for part in parts:
        match part:
            case nodes.Compare(expr=nodes.Const(value=asked), ops=[nodes.Operand(op="in" | "notin")]):
                if asked == key:
                    return True
            case nodes.Call(node=nodes.Getattr(attr="get"), args=[nodes.Const(value=asked), *_]):
                if asked == key:
                    return True
    return False


def _asks_for_date(parts: list[nodes.Node]) -> bool:
    tests = [part.test for part in parts if isinstance(part, nodes.If | nodes.CondExpr)]
    asked = (node for test in tests for node in (test, *test.find_all(nodes.Node)))
    return any(
        _dotted(node) in (("dag_run", "logical_date"), ("dag_run", "run_type")) for node in asked
    ) or any(isinstance(node, nodes.Name) and node.name in context.DATED_KEYS for node in _tested(parts))
