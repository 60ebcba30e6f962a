"""The service's own log: readable in a terminal, JSON lines anywhere else."""

import logging
import sys

import orjson
import structlog
from aiohttp.http import HttpProcessingError
from structlog.typing import EventDict, Processor, WrappedLogger

from slipstream.common.words import storable


def _as_json(_logger: WrappedLogger, _method: str, event: EventDict) -> str:
    fields = {name: storable(value) if isinstance(value, str) else value for name, value in event.items()}
    return orjson.dumps(fields, default=repr).decode()


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Drops errors about malformed HTTP. The client has had a 400, and its bytes may contain a token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def set_up_logging() -> None:
    in_terminal = sys.stderr.isatty()
    stamp = structlog.processors.TimeStamper("%H:%M:%S" if in_terminal else "iso", utc=not in_terminal)
    processors: list[Processor] = [structlog.processors.add_log_level, stamp]
    if in_terminal:
        processors.append(structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback))
    else:
        processors += [structlog.processors.format_exc_info, _as_json]
    structlog.configure(
        processors, logger_factory=structlog.WriteLoggerFactory(sys.stderr), cache_logger_on_first_use=True
    )

    # Libraries log through the standard module.
    handler = logging.StreamHandler()
    own_keys = structlog.stdlib.ProcessorFormatter.remove_processors_meta
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processors=[own_keys, *processors]))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
