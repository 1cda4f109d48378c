"""`POST /models`, and `/jobs`."""

import asyncio
from collections.abc import AsyncIterator
from math import inf
from time import monotonic
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from sqlalchemy import select
from starlette.concurrency import run_in_threadpool

from fitserve.api.bodies import check_one_source, is_form, json_body, save_form, scratch_file
from fitserve.api.openapi import FILE, gives, takes
from fitserve.api.parameters import Cursor, IdempotencyKey, JobId, TheService, Wait
from fitserve.api.problems import problem
from fitserve.errors import ERRORS, Conflict, FitserveError, InvalidRequest
from fitserve.registry import jobs
from fitserve.registry.database import page
from fitserve.registry.records import JobRecord
from fitserve.schemas.base import Name, Page, validate
from fitserve.schemas.datasets import ReadOptions
from fitserve.schemas.training import Job, JobStatus, TrainRequest
from fitserve.serving import example
from fitserve.serving.service import Service
from fitserve.tables.uploads import prepare_upload

router = APIRouter(tags=["training"])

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
    "properties": {"file": FILE} | {name: {"type": "string"} for name in ("name", "target")},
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
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Starts a job on a dataset, on inline rows, or on a file sent as a form.

    A file takes the query options of `POST /datasets`. If the job fails within `wait`, the
    answer is a problem that carries `job`.
    """
    async with scratch_file(service.settings) as path:
        reading: dict[str, Any] = {k: v for k, v in request.query_params.items() if k != "wait"}
        if is_form(request):
            fields = await save_form(request, path)
            reading |= {
                name: fields.pop(name) for name in ReadOptions.model_fields if name in fields
            }
            order = validate(TrainRequest, fields)
        else:
            order = await json_body(TrainRequest)(request)
        options = validate(ReadOptions, reading)
        check_one_source(order, has_file=path.exists())
        if order.dataset and reading:
            raise InvalidRequest(
                f"`{next(iter(reading))}` only has an effect where a file is uploaded."
            )

        def submit() -> Job:
            if order.rows:
                path.write_bytes(_dump_rows(order.rows))
            upload = prepare_upload(path, options, service.settings) if path.exists() else None
            return service.submit(order, upload, idempotency_key)

        job = await run_in_threadpool(submit)
    return await answer_with_job(request, service, job, wait)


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
    cursor: Cursor = None,
    model: Annotated[Name | None, Query()] = None,
    status: JobStatus | None = None,
) -> Page[Job]:
    filters = {name: value for name, value in (("model", model), ("status", status)) if value}
    with service.database.reading() as session:
        records, last = page(
            session, select(JobRecord).filter_by(**filters), JobRecord.serial, cursor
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
async def follow_job(service: TheService, id: JobId) -> Response:
    """Each event's `data` is the job. The stream ends when the job does."""
    await run_in_threadpool(_read_job, service, id)

    async def events() -> AsyncIterator[str]:
        last, sent_at = None, 0.0
        async for job in _poll(service, id, inf):
            # Repeating the job now and then keeps proxies from closing a quiet stream.
            if job != last or monotonic() - sent_at > 15:
                last, sent_at = job, monotonic()
                yield f"data: {job.model_dump_json()}\n\n"

    return StreamingResponse(
        events(), media_type="text/event-stream", headers={"Cache-Control": "no-store"}
    )


@router.post("/jobs/{id}/cancel", summary="Cancel a job")
def cancel_job(service: TheService, id: JobId) -> Job:
    """A queued job never starts, and a running fit is stopped. One that has ended gives a 409."""
    with service.database.writing() as session:
        return Job.model_validate(jobs.cancel_job(session, id))


def _dump_rows(rows: list[dict[str, Any]]) -> bytes:
    try:
        return orjson.dumps(rows)
    except orjson.JSONEncodeError as error:
        raise InvalidRequest("`rows` must hold plain values, not nested ones.") from error


async def _wait_for(service: Service, job_id: str, seconds: float, request: Request) -> Job:
    async for job in _poll(service, job_id, seconds):  # noqa: B007
        if await request.is_disconnected():
            break
    return job


async def _poll(service: Service, job_id: str, seconds: float) -> AsyncIterator[Job]:
    """Yield the job until it ends or the time is up: often at first, since most jobs are short."""
    start = monotonic()
    while True:
        job = await run_in_threadpool(_read_job, service, job_id)
        yield job
        waited = monotonic() - start
        if job.has_ended or waited >= seconds:
            return
        await asyncio.sleep(min(seconds - waited, 0.01 + waited / 100, 0.25))


def _read_job(service: Service, job_id: str) -> Job:
    with service.database.reading() as session:
        job = Job.model_validate(jobs.get_job(session, job_id))
    if job.status == "succeeded" and job.kind == "train":
        # Whoever learns here of a new version must find it behind `live` and `latest` too.
        service.versions.refresh()
    return job
