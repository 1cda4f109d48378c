"""Queries on vacancies: the idle cores that other workers offer to a running search.

A helper adds a vacancy, the search writes an order into it, the helper writes the result, and the
search deletes it. Nothing here needs to last: a search that hears nothing goes on without.
"""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from fitserve.registry.jobs import Attempt
from fitserve.registry.records import JobRecord, VacancyRecord


def find_search(session: Session) -> Attempt | None:
    """Return the latest search that is running, and has got as far as scoring a candidate."""
    running = select(JobRecord).where(JobRecord.status == "running", JobRecord.best.is_not(None))
    job = session.scalar(running.order_by(JobRecord.serial.desc()).limit(1))
    return Attempt(job.id, job.attempt) if job else None


def get_vacancies(session: Session, attempt: Attempt) -> list[VacancyRecord]:
    query = select(VacancyRecord).filter_by(job=attempt.job_id, attempt=attempt.number)
    return list(session.scalars(query))


def clear_vacancies(session: Session) -> None:
    """Delete those of jobs that are no longer running."""
    running = select(JobRecord.id).where(JobRecord.status == "running")
    session.execute(delete(VacancyRecord).where(VacancyRecord.job.not_in(running)))
