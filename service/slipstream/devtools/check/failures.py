"""Why a file did not load under `slipstream check`, and what to do about it."""

import re
from collections.abc import Iterator, Sequence

from slipstream.common.airflow_config import PREFIXES
from slipstream.devtools.check.runner import NO_DATABASE
from slipstream.protocol.calls import GetSetting
from slipstream.protocol.diagnostics import Diagnostic, Kind, Severity, missing_provider, provider_named_in
from slipstream.protocol.jobs import Problem

# Advice for an import error, keyed by a pattern in its cause. The first pattern that matches is used.
_FIXES = {
    r"^ModuleNotFoundError: No module named": "Install its package beside Slipstream. If it is your "
    "own module, put it in the DAG folder or the plugins folder, or on PYTHONPATH.",
    r"is not supported by Slipstream": "Do without it. See docs/moving-from-airflow.md.",
    r"^KeyError: '[A-Z][A-Z0-9_]+'": "If that is an environment variable, set it for the check too.",
    r"^it did not finish within": "Move slow work into a task, since top-level code runs at every parse. "
    "Or raise --parse-seconds.",
    r"^it called sys\.exit|^the process exited": 'Put what exits under `if __name__ == "__main__":`, '
    "or list the file in .airflowignore.",
    r"^SyntaxError: .*(null bytes|codec can't decode)": "Save it as UTF-8.",
    r"asks about runs as it loads": "Move the query into a task.",
    r"^the file (cannot be read|is over the limit)": "Correct that, or list the file in .airflowignore.",
    r"": "Until that is corrected, the file does not load. --verbose shows the traceback.",
}
_NOT_FOUND = ("VariableNotFound:", "AirflowNotFoundException:")


def of_problem(name: str, problem: Problem, lacked: Sequence[GetSetting]) -> Iterator[Diagnostic]:
    file, cause = problem.file or name, problem.cause
    importer = f" (imported by {name})" if file != name else ""
    if provider := provider_named_in(cause):
        kind, diagnostic = Kind.MISSING_PROVIDER, missing_provider(provider, file, problem.line)
        message, fix = diagnostic.message, diagnostic.fix
    elif lacked and cause.startswith(_NOT_FOUND):
        kind, message = Kind.MISSING_SETTING, f"it reads {_named(lacked[-1:])} as it loads, and {NO_DATABASE}"
        fix = f"Set {_variables(lacked[-1:])} for the check, or read it inside a task or a template."
    else:
        kind, message = Kind.IMPORT_ERROR, cause
        fix = next(fix for pattern, fix in _FIXES.items() if re.search(pattern, cause))
        if lacked:
            fix += f" It did not get {_named(lacked)}, as {NO_DATABASE}: try setting {_variables(lacked)}."
    yield Diagnostic(
        severity=Severity.ERROR,
        kind=kind,
        file=file,
        line=problem.line,
        message=message + importer,
        fix=fix,
        traceback=problem.traceback or None,
    )
    # The other providers that the file needs are reported too, so that the user can install all at once.
    yield from (
        diagnostic for diagnostic in problem.diagnostics if provider_named_in(diagnostic.fix) != provider
    )


def of_defaults(name: str, lacked: Sequence[GetSetting]) -> Iterator[Diagnostic]:
    if lacked:
        yield Diagnostic(
            severity=Severity.NOTE,
            kind=Kind.MISSING_SETTING,
            file=name,
            message=f"it was loaded without {_named(lacked)}, as {NO_DATABASE}",
            fix=f"If the server has other values than its defaults, set {_variables(lacked)} for the check.",
        )


def _named(settings: Sequence[GetSetting]) -> str:
    return ", ".join(dict.fromkeys(f"the {each.kind} {each.key!r}" for each in settings))


def _variables(settings: Sequence[GetSetting]) -> str:
    return ", ".join(dict.fromkeys(PREFIXES[each.kind] + each.key.upper() for each in settings))
