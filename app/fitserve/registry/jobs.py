"""Queries on jobs. The job's row, not the queue, is the truth about it."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from fitserve.errors import Conflict, FitFailed, FitserveError, NotFound, quote
from fitserve.registry.records import JobRecord, now
from fitserve.schemas.keys import ADMIN, Caller

ACTIVE = ("queued", "running")
MAX_CRASHES = 3


@dataclass(frozen=True)
class Attempt:
    """One start of a job. A later start, or the job's end, takes the job away from it."""

    job_id: str
    number: int


def select_jobs(caller: Caller) -> Select[Any]:
    query = select(JobRecord)
    return query if caller.models is None else query.where(JobRecord.model.in_(caller.models))


def get_job(
    session: Session, job_id: str, caller: Caller = ADMIN, *, lock: bool = False
) -> JobRecord:
    query = select_jobs(caller).where(JobRecord.id == job_id)
    if record := session.scalar(query.with_for_update() if lock else query):
        return record
    raise NotFound(f"There is no job {quote(job_id)}. GET /jobs lists them.")


def count_active(session: Session) -> dict[str, int]:
    query = select(JobRecord.status, func.count()).where(JobRecord.status.in_(ACTIVE))
    return dict.fromkeys(ACTIVE, 0) | dict(session.execute(query.group_by(JobRecord.status)).all())


def start_job(session: Session, job_id: str, cause: str) -> Attempt | None:
    """Begin a new attempt, unless the job has ended or has crashed too often.

    `cause` says what stopped the last attempt, should the job turn out to be running still.
    """
    job = get_job(session, job_id, lock=True)
    if job.status == "running":
        job.crashes += 1
        if job.crashes >= MAX_CRASHES:
            fail_job(
                job, FitFailed(f"The job crashed {job.crashes} times. The last time, {cause}.")
            )
    if job.status not in ACTIVE:
        return None
    job.status, job.progress, job.started_at = "running", 0.0, now()
    job.attempt, job.best = job.attempt + 1, None
    return Attempt(job.id, job.attempt)


def held_job(session: Session, attempt: Attempt, *, lock: bool = True) -> JobRecord | None:
    """Return the job if it still belongs to this attempt."""
    job = get_job(session, attempt.job_id, lock=lock)
    return job if job.status == "running" and job.attempt == attempt.number else None


def finish_job(job: JobRecord, warnings: list[str]) -> None:
    job.status, job.progress, job.finished_at, job.warnings = "succeeded", 1.0, now(), warnings


def fail_job(job: JobRecord, error: FitserveError) -> None:
    job.status, job.finished_at = "failed", now()
    job.error, job.error_code = str(error), error.code


def cancel_job(session: Session, job_id: str, caller: Caller) -> JobRecord:
    job = get_job(session, job_id, caller, lock=True)
    if job.status in ACTIVE:
        job.status, job.finished_at = "cancelled", now()
    elif job.status != "cancelled":
        raise Conflict(f"The job has {job.status} already, and cannot be cancelled.")
    return job
