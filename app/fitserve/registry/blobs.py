"""Keeps the store in step with the rows that name its blobs."""

from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path

from sqlalchemy import delete, exists, select

from fitserve.registry.database import Database, upsert
from fitserve.registry.records import BlobRecord, Record, now
from fitserve.storage import Store

GRACE = timedelta(hours=6)


def put_blobs(database: Database, store: Store, blobs: Mapping[str, bytes | Path]) -> None:
    """Write blobs, by digest, before the row that names them. The sweep spares them a while."""
    with database.writing() as session:
        for digest in sorted(blobs):
            upsert(session, BlobRecord, {"digest": digest}, claimed_at=now())
    for digest, content in blobs.items():
        store.put(digest, content)


def sweep_blobs(database: Database, store: Store, grace: timedelta = GRACE) -> int:
    """Delete the blobs that no row names and no writer has claimed lately, and count them."""
    uses = [
        key.parent
        for table in Record.metadata.sorted_tables
        for key in table.foreign_keys
        if key.column.table is BlobRecord.__table__
    ]
    is_idle = [BlobRecord.claimed_at < now() - grace]
    is_idle += [~exists().where(use == BlobRecord.digest) for use in uses]
    with database.reading() as session:
        digests = session.scalars(select(BlobRecord.digest).where(*is_idle).limit(1000)).all()
    for digest in digests:
        # A writer's claim waits for this transaction, and so its blob comes after the deletion.
        with database.writing() as session:
            deletion = delete(BlobRecord).where(BlobRecord.digest == digest, *is_idle)
            if session.scalar(deletion.returning(BlobRecord.digest)):
                store.delete(digest)
    return len(digests)
