"""`/jobs`, and the answer of a route that starts one."""

import asyncio
from collections.abc import AsyncIterator
from math import inf
from time import monotonic
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from fitserve.api.openapi import gives
from fitserve.api.parameters import (
    Cursor,
    JobId,
    TheCaller,
    TheService,
    Wait,
)
from fitserve.api.problems import problem
from fitserve.errors import ERRORS, Conflict, FitserveError
from fitserve.registry import jobs
from fitserve.registry.database import page
from fitserve.registry.records import JobRecord
from fitserve.schemas.base import Name, Page
from fitserve.schemas.keys import Caller
from fitserve.schemas.training import Job, JobStatus
from fitserve.serving.service import Service

router = APIRouter(tags=["training"])

ACCEPTED: dict[int | str, dict[str, Any]] = {
    201: {"model": Job, "description": "The job succeeded within `wait`."}
}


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
