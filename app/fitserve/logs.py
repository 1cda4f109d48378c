"""Structured logs on standard error: text for a terminal, JSON lines otherwise."""

import errno
import logging
import os
import secrets
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import structlog

from fitserve.errors import FitserveError, OutOfReach

log: structlog.stdlib.BoundLogger = structlog.get_logger("fitserve")

# Other exceptions' messages may quote a value from a user's rows.
_SAFE_TO_QUOTE = (ImportError, NameError, AttributeError)
_NO_ROOM = os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT)


def configure_logs() -> None:
    """Give our entries and the libraries' one form, with the request or job that they are for."""
    steps: list[Any] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.ExceptionRenderer(_describe_exception),
    ]
    render: Any = structlog.processors.JSONRenderer()
    if sys.stderr.isatty():
        render = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    structlog.configure(
        processors=[*steps, render], logger_factory=structlog.WriteLoggerFactory(sys.stderr)
    )
    handler = logging.StreamHandler()
    formatter = structlog.stdlib.ProcessorFormatter
    handler.setFormatter(
        formatter(
            processors=[formatter.remove_processors_meta, render],
            foreign_pre_chain=[structlog.stdlib.add_logger_name, *steps],
        )
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    # DBOS adds a handler of its own to a logger that has none.
    logging.getLogger("dbos").handlers = [logging.NullHandler()]


def log_fault(error: BaseException, **context: object) -> FitserveError:
    """Log an unexpected exception, and return an error that points to the log entry."""
    # Polars and obstore report a full disk only in words.
    if any(words in str(cause) for cause in _causes(error) for words in _NO_ROOM):
        log.error("disk full", **context)
        return OutOfReach("The server's disk is full. Try again once there is room.")
    reference = secrets.token_hex(6)
    log.error("fault", reference=reference, exc_info=error, **context)
    return FitserveError(f"fitserve failed unexpectedly. Its log has the cause under {reference}.")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _describe_exception(exc_info: Any) -> str:
    """Return where each exception of a chain arose, and its type."""
    parts = []
    for error in _causes(exc_info[1]):
        said = f": {error}" if isinstance(error, _SAFE_TO_QUOTE) else ""
        if isinstance(error, OSError) and error.errno:
            said = f": {os.strerror(error.errno)}"
        frames = "".join(traceback.format_tb(error.__traceback__))
        parts.append(f"{frames}{type(error).__module__}.{type(error).__qualname__}{said}")
    return "\n\nwhich led to\n\n".join(reversed(parts))
