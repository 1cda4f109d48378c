"""Structured logs on standard error: text for a terminal, JSON lines otherwise."""

import logging
import secrets
import sys

import structlog

from fitserve.errors import FitserveError

log: structlog.stdlib.BoundLogger = structlog.get_logger("fitserve")


def configure_logs() -> None:
    logging.basicConfig(level=logging.WARNING)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            # Plain tracebacks: the richer ones print local variables, which hold users' rows.
            structlog.processors.format_exc_info,
            structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
            if sys.stderr.isatty()
            else structlog.processors.JSONRenderer(),
        ],
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )


def log_fault(error: BaseException, **context: object) -> FitserveError:
    """Log an unexpected exception, and return an error that points to the log entry."""
    reference = secrets.token_hex(6)
    log.error("fault", reference=reference, exc_info=error, **context)
    return FitserveError(f"fitserve failed unexpectedly. Its log has the cause under {reference}.")
