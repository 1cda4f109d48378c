"""Runs a report on a large log in a child process, which gives all its memory back."""

from collections.abc import Callable
from typing import Any

from fitserve.errors import TooLarge, Unavailable
from fitserve.processes import Crash, OutOfMemory, Result
from fitserve.registry.log import count_rows
from fitserve.serving.service import Service
from fitserve.serving.versions import parse_reference
from fitserve.settings import Settings
from fitserve.tables.uploads import HELPERS

_MOST_ROWS_IN_PLACE = 50_000


def on_the_log(
    service: Service, task: Callable[..., Result], reference: str, *arguments: Any
) -> Result:
    """Return `task(service, reference, *arguments)`."""
    with service.log.reading() as session:
        rows = sum(count_rows(session, parse_reference(reference)[0]).values())
    if rows <= _MOST_ROWS_IN_PLACE:
        return task(service, reference, *arguments)
    return HELPERS.call(
        _run,
        (service.settings, task, reference, *arguments),
        {
            OutOfMemory: lambda cause: TooLarge(
                f"Reading the kept predictions {cause}. Narrow `since` and `until`, or raise "
                "FITSERVE_UPLOAD_MEMORY_BYTES."
            ),
            Crash: lambda cause: Unavailable(
                f"The process that read the kept predictions {cause}."
            ),
        },
        memory_bytes=service.settings.upload_memory_bytes,
    )


def _run(settings: Settings, task: Callable[..., Result], *arguments: Any) -> Result:
    return task(Service(settings), *arguments)
