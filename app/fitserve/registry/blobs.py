"""Keeps the store in step with the rows that name its blobs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from sqlalchemy import delete, exists, select, update

from fitserve.errors import Unavailable
from fitserve.registry.database import Database, insert_into
from fitserve.registry.records import BlobRecord, Record, now
from fitserve.storage import Store

GRACE = timedelta(hours=6)
"""How long a claim stands if its writer never gives it up."""
Blobs = Mapping[str, bytes | Path]


def put_blobs(database: Database, store: Store, blobs: Blobs) -> None:
    """Claim blobs, by digest, and write them. The sweep spares a blob that has a claim."""
    with database.writing() as session:
        for digest in sorted(blobs):
            claim = insert_into(session, BlobRecord).values(
                digest=digest, claimed_at=now(), claims=1
            )
            again = {"claimed_at": now(), "claims": BlobRecord.claims + 1}
            session.execute(claim.on_conflict_do_update(index_elements=["digest"], set_=again))
    for digest, content in blobs.items():
        store.put(digest, content)


@contextmanager
def storing(database: Database, store: Store, blobs: Blobs) -> Iterator[None]:
    """Write blobs, and claim them while the block commits the rows that name them."""
    put_blobs(database, store, blobs)
    try:
        yield
    finally:
        with suppress(Unavailable), database.writing() as session:
            for digest in sorted(blobs):
                release = update(BlobRecord).filter_by(digest=digest)
                session.execute(release.values(claims=BlobRecord.claims - 1))


def sweep_blobs(database: Database, store: Store, grace: timedelta = GRACE) -> int:
    """Delete the blobs that no row names and no writer claims, and count them."""
    uses = [
        key.parent
        for table in Record.metadata.sorted_tables
        for key in table.foreign_keys
        if key.column.table is BlobRecord.__table__
    ]
    is_idle = [~exists().where(use == BlobRecord.digest) for use in uses]
    is_idle.append((BlobRecord.claims <= 0) | (BlobRecord.claimed_at < now() - grace))
    with database.reading() as session:
        digests = session.scalars(select(BlobRecord.digest).where(*is_idle).limit(1000)).all()
    for digest in digests:
        with database.writing() as session:
            # A writer's claim waits for this lock, and so its blob comes after the deletion. The
            # test comes after the lock, and so sees the rows of a writer that has just finished.
            session.execute(select(BlobRecord).filter_by(digest=digest).with_for_update())
            deletion = delete(BlobRecord).where(BlobRecord.digest == digest, *is_idle)
            if session.scalar(deletion.returning(BlobRecord.digest)):
                store.delete(digest)
    return len(digests)
