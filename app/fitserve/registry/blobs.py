"""Keeps the store in step with the rows that name its blobs."""

import fcntl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import IO
from zlib import crc32

from sqlalchemy import Column, MetaData, delete, exists, func, select, text, update
from sqlalchemy.orm import Session

from fitserve.errors import Unavailable
from fitserve.registry.database import Database, insert_into
from fitserve.registry.records import BlobRecord, Record, now
from fitserve.storage import Store

GRACE = timedelta(hours=6)
"""How long a claim stands if its writer never gives it up."""
Blobs = Mapping[str, bytes | Path]
_PAUSE = crc32(b"fitserve pause")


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


def find_uses(metadata: MetaData) -> list[Column[str]]:
    """Return the columns that name blobs."""
    return [
        key.parent
        for table in metadata.sorted_tables
        for key in table.foreign_keys
        if key.column.table.name == BlobRecord.__tablename__
    ]


@contextmanager
def pausing_sweeps(database: Database) -> Iterator[None]:
    """Spare every blob until the block or its process ends. Two such blocks take turns."""
    if database.is_sqlite:
        with _open_pause(database) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
        return
    with database.reading() as session:
        session.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
        session.execute(select(func.pg_advisory_xact_lock(_PAUSE)))
        yield


def sweep_blobs(
    database: Database, store: Store, grace: timedelta = GRACE, *, left_by: Record | None = None
) -> int:
    """Delete the blobs that no row names and no writer claims, and count them.

    With `left_by`, look only at those of that deleted row, which is quick however many there are.
    """
    uses = find_uses(Record.metadata)
    is_idle = [~exists().where(use == BlobRecord.digest) for use in uses]
    is_idle.append((BlobRecord.claims <= 0) | (BlobRecord.claimed_at < now() - grace))
    if left_by:
        own = [getattr(left_by, use.name) for use in uses if use.table is left_by.__table__]
        is_idle.append(BlobRecord.digest.in_(own))
    with database.reading() as session:
        digests = session.scalars(select(BlobRecord.digest).where(*is_idle).limit(1000)).all()
    for n_deleted, digest in enumerate(digests):
        with database.writing() as session:
            if _is_paused(database, session):
                return n_deleted
            # A writer's claim waits for this lock, and so its blob comes after the deletion. The
            # test comes after the lock, and so sees the rows of a writer that has just finished.
            session.execute(select(BlobRecord).filter_by(digest=digest).with_for_update())
            deletion = delete(BlobRecord).where(BlobRecord.digest == digest, *is_idle)
            if session.scalar(deletion.returning(BlobRecord.digest)):
                store.delete(digest)
    return len(digests)


def _is_paused(database: Database, session: Session) -> bool:
    """Ask within a deletion's transaction: a pause that begins later has no use for its blob."""
    if not database.is_sqlite:
        return not session.scalar(select(func.pg_try_advisory_xact_lock_shared(_PAUSE)))
    with _open_pause(database) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _open_pause(database: Database) -> IO[str]:
    return Path(f"{database.engine.url.database}.pause").open("w")
