"""What the client raises and warns of, beside the errors of `fitserve.errors`."""

import inspect
import warnings
from collections.abc import Iterable

import httpx
import orjson

from fitserve.errors import FitserveError, OutOfReach
from fitserve.schemas.training import Job

_LEFT_OUT = "More columns have warnings than one answer carries. A batch job lists them all."


class Unreachable(OutOfReach):
    """No answer came, or one that was not fitserve's."""


class JobFailed(FitserveError):
    """A job that was waited for failed, or was cancelled."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.job, self.code = job, job.error_code or job.status

    def __str__(self) -> str:
        return self.job.error or "The job was cancelled."


class FitserveWarning(UserWarning):
    """Something in the server's answer that its caller should know."""


def warn(messages: Iterable[str]) -> None:
    """Warn in the name of the first line outside the client."""
    for message in messages:
        frame, level = inspect.currentframe(), 1
        while frame and frame.f_globals.get("__package__") == __package__:
            frame, level = frame.f_back, level + 1
        warnings.warn(message, FitserveWarning, stacklevel=level)


def read_warnings(response: httpx.Response) -> list[str]:
    """Return those that came beside a table."""
    found = orjson.loads(response.headers.get("fitserve-warnings", "[]"))
    return [_LEFT_OUT if one.endswith("in the JSON answer.") else one for one in found]
