"""Queries on datasets."""

from collections.abc import Iterable
from typing import Any, TypeVar

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from fitserve.errors import Conflict, NotFound, quote
from fitserve.registry.database import insert_into, upsert
from fitserve.registry.jobs import ACTIVE
from fitserve.registry.records import DatasetOwnerRecord, DatasetRecord, JobRecord
from fitserve.schemas.datasets import Dataset
from fitserve.schemas.keys import ADMIN, Caller
from fitserve.tables.stored import TableFacts
from fitserve.tables.uploads import Upload

Shown = TypeVar("Shown", bound=Dataset)


def add_dataset(session: Session, upload: Upload, owner: str) -> DatasetRecord:
    """Record a table whose blobs are stored, for a key. Adding it again can only rename it."""
    facts, filename = upload.facts, upload.filename
    upsert(
        session, DatasetRecord, {"id": facts.id}, **facts.model_dump(mode="json", exclude={"id"})
    )
    ownership = {"dataset": facts.id, "key": owner}
    if filename:
        upsert(session, DatasetOwnerRecord, ownership, filename=filename)
    else:
        session.execute(
            insert_into(session, DatasetOwnerRecord).on_conflict_do_nothing(), ownership
        )
    return get_dataset(session, facts.id, ADMIN)


def describe_datasets(
    session: Session, schema: type[Shown], records: Iterable[DatasetRecord], caller: Caller
) -> list[Shown]:
    """Each has the name that the caller gave it, or else, for a key that sees all, another's."""
    shown = {record.id: schema.model_validate(record) for record in records}
    owner = DatasetOwnerRecord
    query = select(owner.dataset, owner.key, owner.filename).where(owner.dataset.in_(shown))
    for dataset_id, key, filename in session.execute(query.where(owner.filename.is_not(None))):
        if key == caller.id or (caller.models is None and not shown[dataset_id].filename):
            shown[dataset_id].filename = filename
    return list(shown.values())


def select_datasets(caller: Caller) -> Select[Any]:
    """A key that is limited to some models sees only the datasets that it uploaded."""
    query = select(DatasetRecord)
    if caller.models is None:
        return query
    return query.join(DatasetOwnerRecord).where(DatasetOwnerRecord.key == caller.id)


def get_dataset(
    session: Session, dataset_id: str, caller: Caller, *, lock: bool = False
) -> DatasetRecord:
    """Return a dataset; with `lock`, holding off its deletion until the transaction ends."""
    query = select_datasets(caller).where(DatasetRecord.id == dataset_id)
    if record := session.scalar(query.with_for_update() if lock else query):
        return record
    raise NotFound(f"There is no dataset {quote(dataset_id)}. GET /datasets lists them.")


def get_facts(session: Session, dataset_id: str, caller: Caller) -> TableFacts:
    return TableFacts.model_validate(get_dataset(session, dataset_id, caller), from_attributes=True)


def delete_dataset(session: Session, dataset_id: str, caller: Caller) -> DatasetRecord:
    record = get_dataset(session, dataset_id, caller, lock=True)
    owners = session.scalars(select(DatasetOwnerRecord).filter_by(dataset=dataset_id)).all()
    if caller.models is not None and len(owners) > 1:
        # Others uploaded the same table, and keep it.
        session.delete(next(owner for owner in owners if owner.key == caller.id))
        return record
    # Not in SQL: PostgreSQL cannot look inside JSON that has a NUL anywhere.
    for job in session.scalars(select(JobRecord).where(JobRecord.status.in_(ACTIVE))).all():
        if dataset_id in (job.dataset, job.request.get("validation", {}).get("dataset")):
            raise Conflict(f"Job {job.id} is using this dataset. Wait for it, or cancel it.")
    session.delete(record)
    return record
