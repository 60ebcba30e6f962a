"""The diagnostics that `slipstream check` reports about a place in a DAG file."""

import re
from enum import StrEnum

from msgspec import Struct

_ADVICE = re.compile(r"`slipstream providers add ([\w.]+)`")


class Severity(StrEnum):
    ERROR = "error"  # a file does not load, or a task cannot start
    WARNING = "warning"  # it runs, but probably not as intended
    NOTE = "note"  # worth knowing, and no fault


class Kind(StrEnum):
    IMPORT_ERROR = "import-error"
    MISSING_PROVIDER = "missing-provider"
    MISSING_SETTING = "missing-setting"
    DUPLICATE_DAG = "duplicate-dag"
    NOT_LOADED = "not-loaded"
    NOT_CHECKED = "not-checked"
    DIALECT = "dialect"
    SCHEDULE = "schedule"
    DEFINITION = "definition"
    BAD_TEMPLATE = "bad-template"
    UNDEFINED_NAME = "undefined-name"
    UNDEFINED_PARAM = "undefined-param"
    UNDATED_RUN = "undated-run"
    MOVING_START_DATE = "moving-start-date"
    ZERO_WIDTH_INTERVAL = "zero-width-interval"
    SKIPPED_JOIN = "skipped-join"
    HIDDEN_FAILURE = "hidden-failure"
    TRIGGER_TEXT = "trigger-text"


class Diagnostic(Struct, frozen=True, kw_only=True):
    severity: Severity
    kind: Kind
    file: str  # as a version of the code names it, or absolute if it lies outside
    line: int | None = None
    dag_id: str | None = None
    task_id: str | None = None
    message: str
    fix: str
    traceback: str | None = None


def provider_named_in(text: str) -> str | None:
    """The provider that an error, or a diagnostic's fix, says to add."""
    return found[1] if (found := _ADVICE.search(text)) else None


def missing_provider(name: str, file: str, line: int | None, *, in_function: bool = False) -> Diagnostic:
    late = ", so this import fails when its function is called" if in_function else ""
    return Diagnostic(
        severity=Severity.WARNING if in_function else Severity.ERROR,
        kind=Kind.MISSING_PROVIDER,
        file=file,
        line=line,
        message=f"the provider {name} is not installed{late}",
        fix=f"Add it with `slipstream providers add {name}`.",
    )
