"""The `log` of operators, hooks and the like."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, Self, cast

from slipstream.common.masking import MASK, Masker, is_sensitive, secrets_in


def _at_level(level: int, **defaults: Any) -> Callable[..., None]:
    def write(self: "TaskLogger", /, *args: Any, **fields: Any) -> None:
        self._write(level, args, defaults | fields)

    return write


def _awaitable(write: Callable[..., None]) -> Callable[..., Any]:
    async def awrite(self: "TaskLogger", /, *args: Any, **fields: Any) -> None:
        write(self, *args, **fields)

    return awrite


def _shown(name: str, value: object) -> str:
    if is_sensitive(name) and not isinstance(value, bool | None):
        return f" {name}={MASK}"
    return f" {name}={Masker(secrets_in(value)).mask(str(value))}"


class TaskLogger(logging.Logger):
    """A standard logger, as in Airflow 2, that also takes fields as Airflow 3's structlog logger does."""

    _fields: Mapping[str, Any] = {}

    debug = _at_level(logging.DEBUG)
    info = msg = _at_level(logging.INFO)
    warning = warn = _at_level(logging.WARNING)
    error = _at_level(logging.ERROR)
    exception = _at_level(logging.ERROR, exc_info=True)
    critical = fatal = _at_level(logging.CRITICAL)
    adebug, ainfo, awarning, aerror, aexception, acritical = map(
        _awaitable, (debug, info, warning, error, exception, critical)
    )
    is_enabled_for = logging.Logger.isEnabledFor
    get_effective_level = logging.Logger.getEffectiveLevel

    def log(self, level: int, *args: Any, **fields: Any) -> None:
        self._write(level, args, fields)

    def bind(self, /, **fields: Any) -> Self:
        return self.new(**{**self._fields, **fields})

    def unbind(self, *keys: str) -> Self:
        return self.new(**{name: value for name, value in self._fields.items() if name not in keys})

    try_unbind = unbind

    def new(self, /, **fields: Any) -> Self:
        bound = object.__new__(type(self))
        vars(bound).update(vars(self), _fields=fields)
        return bound

    def __reduce__(self) -> tuple[Any, ...]:
        return _bound, (self.name, self._fields)

    def _write(self, level: int, args: tuple[Any, ...], fields: dict[str, Any]) -> None:
        if not self.isEnabledFor(level):
            return
        message, *values = args or [fields.pop("event" if "event" in fields else "msg", "")]
        options = {name: fields.pop(name) for name in ("exc_info", "extra", "stack_info") if name in fields}
        # The record names the caller of `info` or the like, which is two frames above this one.
        stacklevel = fields.pop("stacklevel", 1) + 2
        if ending := "".join(_shown(*field) for field in {**self._fields, **fields}.items()):
            message = f"{message}{ending.replace('%', '%%') if values else ending}"
        self._log(level, message, tuple(values), stacklevel=stacklevel, **options)


def _bound(name: str, fields: Mapping[str, Any]) -> TaskLogger:
    return task_logger(name).bind(**fields) if fields else task_logger(name)


def task_logger(name: str) -> TaskLogger:
    """The logger that `logging.getLogger` gives, so that a level or a handler set through either holds."""
    logger = logging.getLogger(name)
    if type(logger) is logging.Logger:  # a class from `logging.setLoggerClass` keeps its own methods
        logger.__class__ = TaskLogger
    return cast(TaskLogger, logger)
