"""Imports and compiles once, in a fork server, what each forked task would otherwise load for itself.

This only guesses what the tasks need. Whatever it misses is loaded by the task that needs it.
"""

from contextlib import suppress
from importlib import import_module

from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.basics import listed
from slipstream.sdk.operators.bash import BashOperator
from slipstream.sdk.operators.latest_only import LatestOnlyOperator
from slipstream.sdk.parsing.usage import WORD, functions_of, names_in, params_to_check, templates_of
from slipstream.sdk.runtime import context
from slipstream.sdk.runtime.signatures import signature_info
from slipstream.sdk.timetables import CronTimetable

_MAX_PRECOMPILED = 500  # each costs the fork server time and memory, and saves only one task a compilation
_MODULES_BY_WORD = {
    **dict.fromkeys([*context.PENDULUM_KEYS, "timezone"], "pendulum"),
    "macros": "slipstream.sdk.macros",
    "var": "slipstream.sdk.variables",
    "conn": "slipstream.sdk.connections",
    "conf": "slipstream.sdk.configuration",
    "ds_add": "_strptime",
    "ds_format": "_strptime",
    "dateutil": "dateutil.relativedelta",
    "uuid": "uuid",
}


def warm(dag: DAG, *, compiles: bool = True) -> None:
    """Import and compile what the DAG's tasks will need. Calls neither users' code nor the channel."""
    words: set[str] = set()
    modules: set[str] = set()
    templates: dict[str, BaseOperator] = {}
    callbacks = [*listed(dag.on_success_callback), *listed(dag.on_failure_callback)]
    functions: dict[int, object] = {id(callback): callback for callback in callbacks}
    for task in dag.task_dict.values():
        functions.update((id(function), function) for function in functions_of(task))
        if issubclass(task.operator_class, BashOperator):
            modules.add("slipstream.sdk.operators.shell")
        if issubclass(task.operator_class, LatestOnlyOperator):
            words |= context.TIMETABLE_KEYS - context.PENDULUM_KEYS
        if params_to_check(task):
            modules.add("jsonschema")
        if task.map_index_template:
            modules.add("slipstream.sdk.templating.jinja")
            templates[task.map_index_template] = task
        for template in templates_of(task):
            modules.add("slipstream.sdk.templating.jinja")
            if task._sdk_names_template_file(template):
                modules.add("pendulum")  # the template file has not been read yet, and may use dates
            else:
                templates[template] = task
    for function in filter(callable, functions.values()):
        words.update(context.KEYS if signature_info(function).takes_any_keyword else names_in(function))
    for source in templates:
        words.update(WORD.findall(source))
    modules.update(_MODULES_BY_WORD[word] for word in words & _MODULES_BY_WORD.keys())
    if words & context.TIMETABLE_KEYS and dag._sdk_time_schedule is not None:
        modules.add("slipstream.sdk.runtime.run_dates")
        if isinstance(dag._sdk_time_schedule, str) or issubclass(type(dag._sdk_time_schedule), CronTimetable):
            modules.add("croniter")
    for module in sorted(modules):
        import_module(module)
    if templates and compiles:
        _precompile(dag, templates)


def _precompile(dag: DAG, templates: dict[str, BaseOperator]) -> None:
    from jinja2 import TemplateSyntaxError

    from slipstream.sdk.templating import jinja

    # Compiling runs extensions, and applies filters to constants. Both may be users' code.
    if dag.jinja_environment_kwargs:
        return
    own_filters = set(dag.user_defined_filters or ())
    for source, task in list(templates.items())[:_MAX_PRECOMPILED]:
        if own_filters.isdisjoint(WORD.findall(source)):
            with suppress(TemplateSyntaxError, RecursionError):  # its task will fail with this error
                jinja.compiled(jinja.environment(dag, native=task._sdk_renders_natively()), source)
