"""Queries on the console's sessions, and on the one-time links that open them."""

from datetime import datetime, timedelta

from sqlalchemy import delete, or_, select
from sqlalchemy.orm import Session

from fitserve.registry.records import SessionRecord, now
from fitserve.registry.revision import begin_change

_SESSION_LIFE, _LINK_LIFE = timedelta(hours=12), timedelta(minutes=15)
# Every API process holds them all.
_MOST_FOR_A_KEY = 50


def add_session(session: Session, digest: str, key_id: str, *, is_link: bool) -> datetime:
    """Return when it expires. Those that have expired go, and the key's oldest past the limit."""
    begin_change(session)
    own = select(SessionRecord.digest).filter_by(key=key_id, is_link=is_link)
    surplus = own.order_by(SessionRecord.expires_at.desc()).offset(_MOST_FOR_A_KEY - 1)
    is_over = or_(SessionRecord.expires_at < now(), SessionRecord.digest.in_(surplus))
    session.execute(delete(SessionRecord).where(is_over))
    expires_at = now() + (_LINK_LIFE if is_link else _SESSION_LIFE)
    session.add(SessionRecord(digest=digest, key=key_id, is_link=is_link, expires_at=expires_at))
    return expires_at


def end_session(session: Session, digest: str) -> bool:
    """Return whether it was still there. Of two that use one link at once, one alone finds it."""
    begin_change(session)
    ended = delete(SessionRecord).filter_by(digest=digest).returning(SessionRecord.digest)
    return session.scalar(ended) is not None


def get_sessions(session: Session) -> list[SessionRecord]:
    return list(session.scalars(select(SessionRecord).where(SessionRecord.expires_at > now())))
