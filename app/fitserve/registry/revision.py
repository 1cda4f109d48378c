"""The counter that API processes follow, which is also the lock on changes to the registry."""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from fitserve.registry.records import RevisionRecord


def get_revision(session: Session) -> int:
    """Return a number that grows whenever a key changes, or where a reference leads may have."""
    return session.scalars(select(RevisionRecord.revision)).one()


def begin_change(session: Session) -> None:
    # The row stays locked until the commit, so changes happen one at a time.
    session.execute(update(RevisionRecord).values(revision=RevisionRecord.revision + 1))
