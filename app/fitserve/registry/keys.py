"""Queries on keys."""

import secrets
from hashlib import sha256

from sqlalchemy import select
from sqlalchemy.orm import Session

from fitserve.errors import NotFound, quote
from fitserve.registry.records import KeyRecord
from fitserve.registry.revision import begin_change
from fitserve.schemas.keys import ADMIN, Caller, Key, KeyRequest, NewKey
from fitserve.settings import make_key


def hash_key(key: bytes) -> str:
    """A key has 256 random bits, so a slow hash would add nothing."""
    return sha256(key).hexdigest()


def add_key(session: Session, request: KeyRequest) -> NewKey:
    begin_change(session)
    key = make_key()
    record = KeyRecord(**dict(request), id=secrets.token_hex(8), digest=hash_key(key.encode()))
    session.add(record)
    session.flush()
    return NewKey(**dict(Key.model_validate(record)), key=key)


def delete_key(session: Session, key_id: str) -> None:
    begin_change(session)
    if not (record := session.scalar(select(KeyRecord).filter_by(id=key_id))):
        raise NotFound(f"There is no key {quote(key_id)}. GET /keys lists them.")
    session.delete(record)


def get_callers(session: Session) -> dict[str, Caller]:
    """Return the holder of each key, by the key's hash."""
    return {record.digest: _as_caller(record) for record in session.scalars(select(KeyRecord))}


def find_caller(session: Session, key_id: str) -> Caller | None:
    if record := session.scalar(select(KeyRecord).filter_by(id=key_id)):
        return _as_caller(record)
    return ADMIN if key_id == ADMIN.id else None


def _as_caller(record: KeyRecord) -> Caller:
    key = Key.model_validate(record)
    models = None if key.models is None else frozenset(key.models)
    return Caller(key.id, key.name, key.scope, models, key.rate_limit, record.serial)
