"""Gives a request an id, in its answer and in all that is logged for it."""

import re
import secrets
from time import perf_counter

from starlette.types import Message, Scope, Send
from structlog.contextvars import bind_contextvars

from fitserve.logs import log

REQUEST_ID = b"x-request-id"
_PLAIN = re.compile(rb"[\w.:=/+-]{1,128}")


def given_id(headers: dict[bytes, bytes]) -> bytes | None:
    """Return the id that a caller or its proxy gave, if it is fit for a header and a log."""
    given = headers.get(REQUEST_ID)
    return given if given and _PLAIN.fullmatch(given) else None


def trace(scope: Scope, headers: dict[bytes, bytes], send: Send) -> Send:
    """Log the requests that may change something, and the service's own failures.

    An entry has no query and no body, which hold users' values.
    """
    request_id, started = given_id(headers) or secrets.token_hex(8).encode(), perf_counter()
    bind_contextvars(request=request_id.decode())

    async def traced(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], (REQUEST_ID, request_id)]
            status, caller = message["status"], scope.get("caller")
            # Predictions and refusals never reach a route, and would make a flood of entries.
            is_change = caller and "route" in scope and scope["method"] not in ("GET", "HEAD")
            if status == 500 or is_change:
                log.info(
                    "request",
                    method=scope["method"],
                    path=scope["path"][:200],
                    status=status,
                    key_id=caller and caller.id,
                    seconds=round(perf_counter() - started, 3),
                )
        await send(message)

    return traced
