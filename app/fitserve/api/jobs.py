"""The routes that start training, and `/jobs`."""

import asyncio
from collections.abc import AsyncIterator, Callable
from math import inf
from time import monotonic
from typing import Annotated, Any, TypeVar

import orjson
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from fitserve.api.bodies import check_one_source, is_form, json_body, save_form, scratch_file
from fitserve.api.openapi import FILE, gives, takes
from fitserve.api.parameters import (
    Cursor,
    IdempotencyKey,
    JobId,
    ModelName,
    TheCaller,
    TheService,
    Wait,
)
from fitserve.api.problems import problem
from fitserve.errors import ERRORS, Conflict, FitserveError, InvalidRequest
from fitserve.registry import jobs
from fitserve.registry.database import page
from fitserve.registry.records import JobRecord
from fitserve.schemas.base import LONGEST_TEXT, NAME_PATTERN, Name, Page, validate
from fitserve.schemas.datasets import UploadOptions
from fitserve.schemas.keys import Caller
from fitserve.schemas.training import Job, JobStatus, RetrainRequest, TrainRequest
from fitserve.serving import example
from fitserve.serving.service import Service
from fitserve.tables.uploads import Upload, prepare_upload

router = APIRouter(tags=["training"])

Order = TypeVar("Order", TrainRequest, RetrainRequest)
ACCEPTED: dict[int | str, dict[str, Any]] = {
    201: {"model": Job, "description": "The job succeeded within `wait`."}
}
_EXAMPLE = {
    "name": example.MODEL,
    "target": "species",
    "dataset": example.DATASET,
    "algorithm": "forest",
}
_FORM = {
    "type": "object",
    "description": "`file`, and the fields of the JSON body: lists repeated, objects as JSON text.",
    "required": ["file", "name", "target"],
    "properties": {
        "file": FILE,
        "name": {"type": "string", "pattern": NAME_PATTERN},
        "target": {"type": "string", "maxLength": LONGEST_TEXT},
    },
}


@router.post(
    "/models",
    status_code=202,
    summary="Train a new version of a model",
    response_model=Job,
    responses=ACCEPTED,
    openapi_extra=takes(TrainRequest, _EXAMPLE, {"multipart/form-data": {"schema": _FORM}}),
)
async def train(
    request: Request,
    service: TheService,
    caller: TheCaller,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Starts a job on a dataset, on inline rows, or on a file sent as a form.

    A file takes the query options of `POST /datasets`. If the job fails within `wait`, the
    answer is a problem that carries `job`.
    """

    def submit(order: TrainRequest, upload: Upload | None) -> Job:
        return service.submit(order, upload, caller, idempotency_key)

    return await answer_with_job(
        request, service, await _accept(request, TrainRequest, submit), wait
    )


@router.post(
    "/models/{name}/retrain",
    status_code=202,
    summary="Repeat a version's request on other rows",
    response_model=Job,
    responses=ACCEPTED,
    openapi_extra=takes(
        RetrainRequest,
        {"dataset": example.DATASET, "promote": "if_better"},
        {
            "multipart/form-data": {
                "schema": _FORM | {"required": ["file"], "properties": {"file": FILE}}
            }
        },
    ),
)
async def retrain(
    request: Request,
    service: TheService,
    caller: TheCaller,
    name: ModelName,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """The new version has the same features, in their order and types, and the same classes.

    It takes rows and answers as `POST /models` does.
    """

    def submit(order: RetrainRequest, upload: Upload | None) -> Job:
        return service.resubmit(name, order, upload, caller, idempotency_key)

    return await answer_with_job(
        request, service, await _accept(request, RetrainRequest, submit), wait
    )


async def _accept(
    request: Request, schema: type[Order], submit: Callable[[Order, Upload | None], Job]
) -> Job:
    """Read an order and any rows that come with it, and submit them in a thread."""
    settings = request.app.state.service.settings
    async with scratch_file(settings) as path:
        reading: dict[str, Any] = {k: v for k, v in request.query_params.items() if k != "wait"}
        if is_form(request):
            fields, named = await save_form(request, path)
            reading = (
                named
                | reading
                | {name: fields.pop(name) for name in UploadOptions.model_fields if name in fields}
            )
            order = validate(schema, fields)
        else:
            order = await json_body(schema)(request)
        if isinstance(order, TrainRequest):
            request.scope["caller"].require_model(order.name)
        options = validate(UploadOptions, reading)
        check_one_source(order, has_file=path.exists())
        if order.dataset and reading:
            raise InvalidRequest(
                f"`{next(iter(reading))}` only has an effect where a file is uploaded."
            )

        def prepare() -> Job:
            if order.rows:
                path.write_bytes(_dump_rows(order.rows))
            return submit(order, prepare_upload(path, options, settings) if path.exists() else None)

        return await run_in_threadpool(prepare)


async def answer_with_job(request: Request, service: Service, job: Job, wait: float) -> Response:
    path = request.scope["path"]
    if wait:
        job = await _wait_for(service, job.id, wait, request)
    if wait and job.status == "failed":
        response = problem(
            ERRORS.get(job.error_code or "", FitserveError)(job.error), path, job=job
        )
    elif wait and job.status == "cancelled":
        response = problem(Conflict("The job was cancelled."), path, job=job)
    else:
        status = 201 if wait and job.status == "succeeded" else 202
        response = Response(job.model_dump_json(), status, media_type="application/json")
    response.headers["Location"] = f"/jobs/{job.id}"
    return response


@router.get("/jobs", summary="List the jobs, the newest first")
def list_jobs(
    service: TheService,
    caller: TheCaller,
    cursor: Cursor = None,
    model: Annotated[Name | None, Query()] = None,
    status: JobStatus | None = None,
) -> Page[Job]:
    filters = {name: value for name, value in (("model", model), ("status", status)) if value}
    with service.database.reading() as session:
        records, last = page(
            session, jobs.select_jobs(caller).filter_by(**filters), JobRecord.serial, cursor
        )
    return Page[Job](items=records, next=last)


@router.get("/jobs/{id}", summary="Show a job, or wait for it")
async def get_job(request: Request, service: TheService, id: JobId, wait: Wait = 0) -> Job:
    return await _wait_for(service, id, wait, request)


@router.get(
    "/jobs/{id}/events",
    summary="Follow a job as server-sent events",
    response_class=StreamingResponse,
    responses=gives("text/event-stream", "object"),
)
async def follow_job(service: TheService, caller: TheCaller, id: JobId) -> Response:
    """Each event's `data` is the job. The stream ends when the job does."""
    await run_in_threadpool(_read_job, service, id, caller)

    async def events() -> AsyncIterator[str]:
        last, sent_at = None, 0.0
        async for job in _poll(service, id, caller, inf):
            # Repeating the job now and then keeps proxies from closing a quiet stream.
            if job != last or monotonic() - sent_at > 15:
                last, sent_at = job, monotonic()
                yield f"data: {job.model_dump_json()}\n\n"

    return StreamingResponse(
        events(), media_type="text/event-stream", headers={"Cache-Control": "no-store"}
    )


@router.post("/jobs/{id}/cancel", summary="Cancel a job")
def cancel_job(service: TheService, caller: TheCaller, id: JobId) -> Job:
    """A queued job never starts, and a running fit is stopped. One that has ended gives a 409."""
    with service.database.writing() as session:
        return Job.model_validate(jobs.cancel_job(session, id, caller))


def _dump_rows(rows: list[dict[str, Any]]) -> bytes:
    try:
        return orjson.dumps(rows)
    except orjson.JSONEncodeError as error:
        raise InvalidRequest("`rows` must hold plain values, not nested ones.") from error


async def _wait_for(service: Service, job_id: str, seconds: float, request: Request) -> Job:
    async for job in _poll(service, job_id, request.scope["caller"], seconds):  # noqa: B007
        if await request.is_disconnected():
            break
    return job


async def _poll(
    service: Service, job_id: str, caller: Caller, seconds: float
) -> AsyncIterator[Job]:
    """Yield the job until it ends or the time is up: often at first, since most jobs are short."""
    start = monotonic()
    while True:
        job = await run_in_threadpool(_read_job, service, job_id, caller)
        yield job
        waited = monotonic() - start
        is_over = service.is_stopping or service.callers.is_revoked(caller)
        if job.has_ended or waited >= seconds or is_over:
            return
        await asyncio.sleep(min(seconds - waited, 0.01 + waited / 100, 0.25))


def _read_job(service: Service, job_id: str, caller: Caller) -> Job:
    with service.database.reading() as session:
        job = Job.model_validate(jobs.get_job(session, job_id, caller))
    if job.status == "succeeded" and job.kind == "train":
        # Whoever learns here of a new version must find it behind `live` and `latest` too.
        service.versions.refresh()
    return job
