"""Every expected failure, each with a stable code and the HTTP status that it earns."""

import reprlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class FitserveError(Exception):
    """A fault in fitserve itself. The log has the details, under the reference in the message."""

    code = "internal_error"
    status = 500


class MalformedBody(FitserveError):
    """The body is not the JSON or the form that the route takes."""

    code = "malformed_body"
    status = 400


class Unauthorized(FitserveError):
    """The key is absent or wrong."""

    code = "unauthorized"
    status = 401


class Forbidden(FitserveError):
    """The key is valid, but its scope or its list of models does not allow the request."""

    code = "forbidden"
    status = 403


class NotFound(FitserveError):
    """No such dataset, job, model, version or alias."""

    code = "not_found"
    status = 404


class TooSlow(FitserveError):
    """The request stopped coming."""

    code = "too_slow"
    status = 408


class Conflict(FitserveError):
    """The present state of the registry forbids the request."""

    code = "conflict"
    status = 409


class TooLarge(FitserveError):
    """The body or the table is past a limit."""

    code = "too_large"
    status = 413


class InvalidRequest(FitserveError):
    """A field is unknown, out of range, or at odds with another or with the data."""

    code = "invalid_request"
    status = 422


class InvalidTable(FitserveError):
    """The file cannot be read as one table, or can be read in two ways."""

    code = "invalid_table"
    status = 422


class InvalidRows(FitserveError):
    """A column is absent from the rows, or holds a value that cannot be used."""

    code = "invalid_rows"
    status = 422


class RowError(InvalidRows):
    """A fault in the row of this index. `rest` is the message after "Row N"."""

    def __init__(self, row: int, rest: str) -> None:
        super().__init__(row, rest)

    def __str__(self) -> str:
        return f"Row {self.args[0] + 1}{self.args[1]}"


@contextmanager
def counting_from(first_row: int) -> Iterator[None]:
    """Where the block works on a run of rows, make its errors name the rows of the whole."""
    try:
        yield
    except RowError as error:
        error.args = error.args[0] + first_row, error.args[1]
        raise


class InvalidModelFile(FitserveError):
    """The file is not an exported version, is damaged, or is of a newer format."""

    code = "invalid_model_file"
    status = 422


class FitFailed(FitserveError):
    """The fit found no usable model, or ran out of time or memory."""

    code = "fit_failed"
    status = 422


class RateLimited(FitserveError):
    """The key has passed its rate limit."""

    code = "rate_limited"
    status = 429

    def __init__(self, message: str, retry_seconds: int = 1) -> None:
        super().__init__(message)
        self.retry_seconds = retry_seconds


class Unavailable(FitserveError):
    """The database, the store or a system library is out of reach or damaged."""

    code = "unavailable"
    status = 503


class OutOfReach(Unavailable):
    """The kind of `Unavailable` that passes: an outage, or a full disk."""


class Overloaded(FitserveError):
    """The service has as much under way as it takes."""

    code = "overloaded"
    status = 503


_SHORT = reprlib.Repr()
_SHORT.maxstring, _SHORT.maxlevel = 120, 2

_KINDS: list[type[FitserveError]] = [FitserveError, *FitserveError.__subclasses__()]
ERRORS = {kind.code: kind for kind in _KINDS}


def quote(value: object) -> str:
    """Show a user's value in a message: escaped, and cut if it is long."""
    text = _SHORT.repr(value)
    return text if len(text) <= 120 else f"{text[:117]}..."


def quote_all(values: Iterable[object], *, most: int = 10) -> str:
    """Show a user's values in a message, counting those past the first few."""
    listed = list(values)
    shown = ", ".join(map(quote, listed[:most]))
    return shown if len(listed) <= most else f"{shown} and {len(listed) - most:,} more"


def suggest(name: str, known: Collection[str]) -> str:
    """Return a sentence that offers the nearest known name, or else lists them."""
    folded = {candidate.casefold()[:100]: candidate for candidate in known}
    if nearest := get_close_matches(name.casefold()[:100], folded, n=1):
        return f"Did you mean {quote(folded[nearest[0]])}?"
    return f"Choose from {quote_all(known, most=30)}."
