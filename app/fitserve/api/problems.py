"""Turns every failure into an RFC 9457 problem document."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from fitserve.errors import FitserveError, InvalidRequest, MalformedBody, quote
from fitserve.logs import log_fault
from fitserve.schemas.base import describe
from fitserve.schemas.training import Job, JobProblem

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}


def problem(error: FitserveError, *, job: Job | None = None) -> Response:
    return _respond(error.status, error.code, str(error), _HEADERS.get(error.status), job)


def as_failure(error: Exception) -> FitserveError:
    """Return an expected failure as it is. Log any other, and keep its text from the caller."""
    if isinstance(error, ClientDisconnect):
        return MalformedBody("The connection closed before the body was complete.")
    return error if isinstance(error, FitserveError) else log_fault(error)


def handle_problems(app: FastAPI) -> None:
    @app.exception_handler(FitserveError)
    @app.exception_handler(Exception)
    async def failed(_: Request, error: Exception) -> Response:
        return problem(as_failure(error))

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        faults: list[dict[str, Any]] = [dict(one, loc=one["loc"][1:]) for one in error.errors()]
        return problem(InvalidRequest(describe(faults)))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        if error.status_code == 400:
            return problem(MalformedBody(f"The form cannot be read: {error.detail}"))
        status = HTTPStatus(error.status_code)
        detail = (
            f"{request.method} {quote(request.scope['path'])} is not a route. /docs lists them."
        )
        return _respond(status, status.name.lower(), detail, error.headers, None)


def _respond(
    status: int, code: str, detail: str, headers: Mapping[str, str] | None, job: Job | None
) -> Response:
    title = HTTPStatus(status).phrase
    document = JobProblem(title=title, status=status, code=code, detail=detail, job=job)
    body = document.model_dump_json(exclude=None if job else {"job"})
    return Response(body, status, headers, MEDIA_TYPE)
