"""Queries on datasets."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from fitserve.errors import Conflict, NotFound, quote
from fitserve.registry.database import upsert
from fitserve.registry.jobs import ACTIVE
from fitserve.registry.records import DatasetRecord, JobRecord
from fitserve.tables.stored import TableFacts


def add_dataset(session: Session, facts: TableFacts) -> DatasetRecord:
    """Record a table whose blobs are stored. Adding the same one again changes nothing."""
    upsert(
        session, DatasetRecord, {"id": facts.id}, **facts.model_dump(mode="json", exclude={"id"})
    )
    return get_dataset(session, facts.id)


def get_dataset(session: Session, dataset_id: str, *, lock: bool = False) -> DatasetRecord:
    """Return a dataset; with `lock`, holding off its deletion until the transaction ends."""
    query = select(DatasetRecord).where(DatasetRecord.id == dataset_id)
    if record := session.scalar(query.with_for_update() if lock else query):
        return record
    raise NotFound(f"There is no dataset {quote(dataset_id)}. GET /datasets lists them.")


def get_facts(session: Session, dataset_id: str) -> TableFacts:
    return TableFacts.model_validate(get_dataset(session, dataset_id), from_attributes=True)


def delete_dataset(session: Session, dataset_id: str) -> None:
    record = get_dataset(session, dataset_id, lock=True)
    validates_on = JobRecord.request["validation", "dataset"].as_string()
    is_user = (JobRecord.dataset == dataset_id) | (validates_on == dataset_id)
    users = select(JobRecord.id).where(JobRecord.status.in_(ACTIVE), is_user)
    if job_id := session.scalar(users.limit(1)):
        raise Conflict(f"Job {job_id} is using this dataset. Wait for it, or cancel it.")
    session.delete(record)
