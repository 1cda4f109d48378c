"""Turns every failure into an RFC 9457 problem document."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from fitserve.errors import FitserveError, InvalidRequest, MalformedBody, RateLimited, quote
from fitserve.logs import log_fault
from fitserve.schemas.base import describe
from fitserve.schemas.training import Job, JobProblem

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}
_MLFLOW_CODES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "RESOURCE_DOES_NOT_EXIST",
    429: "REQUEST_LIMIT_EXCEEDED",
    500: "INTERNAL_ERROR",
    503: "TEMPORARILY_UNAVAILABLE",
}


def media_type_for(path: str) -> str:
    """Other servers' clients read the text of an error only if it comes as plain JSON."""
    is_foreign = path.startswith(("/v2/", "/mlflow/")) or path == "/v2"
    return "application/json" if is_foreign else "application/problem+json"


def problem(error: FitserveError, path: str, *, job: Job | None = None) -> Response:
    headers = _HEADERS.get(error.status)
    if isinstance(error, RateLimited):
        headers = {"Retry-After": str(error.retry_seconds)}
    return _respond(path, error.status, error.code, str(error), headers, job)


def as_failure(error: Exception) -> FitserveError:
    """Return an expected failure as it is. Log any other, and keep its text from the caller."""
    if isinstance(error, ClientDisconnect):
        return MalformedBody("The connection closed before the body was complete.")
    return error if isinstance(error, FitserveError) else log_fault(error)


def handle_problems(app: FastAPI) -> None:
    @app.exception_handler(FitserveError)
    @app.exception_handler(Exception)
    async def failed(request: Request, error: Exception) -> Response:
        return problem(as_failure(error), request.scope["path"])

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        faults: list[dict[str, Any]] = [dict(one, loc=one["loc"][1:]) for one in error.errors()]
        return problem(InvalidRequest(describe(faults)), request.scope["path"])

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        path = request.scope["path"]
        if error.status_code == 400:
            return problem(MalformedBody(f"The form cannot be read: {error.detail}"), path)
        status = HTTPStatus(error.status_code)
        detail = f"{request.method} {quote(path)} is not a route. /docs lists them."
        return _respond(path, status, status.name.lower(), detail, error.headers, None)


def _respond(
    path: str,
    status: int,
    code: str,
    detail: str,
    headers: Mapping[str, str] | None,
    job: Job | None,
) -> Response:
    media_type, more = media_type_for(path), {}
    if media_type == "application/json":
        status, more = 400 if status == 422 else status, {"error": detail}
    if path.startswith("/mlflow/"):
        more = {"error_code": _MLFLOW_CODES.get(status, "BAD_REQUEST"), "message": detail}
    title = HTTPStatus(status).phrase
    document = JobProblem(title=title, status=status, code=code, detail=detail, job=job)
    fields = document.model_dump(mode="json", exclude=None if job else {"job"})
    return Response(orjson.dumps(fields | more), status, headers, media_type)
