"""The keys and sessions that this process knows, and the keys' rate limits."""

from datetime import datetime
from multiprocessing.sharedctypes import RawArray
from secrets import token_urlsafe
from threading import Lock
from time import monotonic
from typing import Any

from fitserve.errors import Forbidden, Unauthorized
from fitserve.registry import keys, sessions
from fitserve.registry.database import Database
from fitserve.registry.records import SessionRecord, now
from fitserve.registry.revision import get_revision
from fitserve.schemas.keys import ADMIN, Caller, Session, SignInLink
from fitserve.settings import Settings, make_key

_SLOTS = 2**16


class Callers:
    """`find` takes no lock and no SQL. What writes or refreshes belongs in a thread."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._trust = database, settings.key_cache_seconds
        self._admin_digest = keys.hash_key(settings.admin_key().encode())
        self._known = {self._admin_digest: ADMIN}
        self._sessions: dict[str, tuple[SessionRecord, Caller]] = {}
        self._revision = -1
        self._lock = Lock()
        self.checked_at = -float("inf")
        """When the last refresh that succeeded began."""

    def find(self, secret: bytes, *, may_be_link: bool = False) -> Caller | None:
        """Return the holder of a key, or of a session's token."""
        if caller := self._known.get(keys.hash_key(secret)):
            return caller
        record, caller = self._sessions.get(self._hash_token(secret), (None, None))
        is_valid = record and record.expires_at > now() and (may_be_link or not record.is_link)
        return caller if is_valid else None

    def is_revoked(self, caller: Caller) -> bool:
        return all(known.id != caller.id for known in self._known.values())

    def is_trusted(self, caller: Caller) -> bool:
        """While the database is away, a key may have been revoked without our knowing."""
        return caller is ADMIN or monotonic() < self.checked_at + self._trust

    def refresh(self) -> None:
        started = monotonic()
        with self._lock, self._database.reading() as session:
            if (revision := get_revision(session)) != self._revision:
                self._known = keys.get_callers(session) | {self._admin_digest: ADMIN}
                by_id = {caller.id: caller for caller in self._known.values()}
                self._sessions = {
                    record.digest: (record, by_id[record.key])
                    for record in sessions.get_sessions(session)
                    if record.key in by_id
                }
                self._revision = revision
        self.checked_at = started

    def open_session(self, caller: Caller, secret: bytes) -> Session:
        token = make_key()
        expires_at = self._issue(token, caller, secret, is_link=False)
        models = None if caller.models is None else sorted(caller.models)
        return Session(
            token=token, expires_at=expires_at, name=caller.name, scope=caller.scope, models=models
        )

    def make_link(self, caller: Caller, secret: bytes) -> SignInLink:
        code = token_urlsafe(24)
        expires_at = self._issue(code, caller, secret, is_link=True)
        return SignInLink(path=f"/#/sign-in/{code}", expires_at=expires_at)

    def close_session(self, secret: bytes) -> None:
        if (digest := self._hash_token(secret)) in self._sessions:
            with self._database.writing() as session:
                sessions.end_session(session, digest)
            self.refresh()

    def _issue(self, token: str, caller: Caller, secret: bytes, *, is_link: bool) -> datetime:
        """Store a new token, for a key or in exchange for a link's code. Return when it expires."""
        is_key = keys.hash_key(secret) in self._known
        if not is_key and self.find(secret):
            raise Forbidden("A session cannot open another, which would outlast it. Send a key.")
        with self._database.writing() as session:
            if not (is_key or sessions.end_session(session, self._hash_token(secret))):
                raise Unauthorized("The link has been used already.")
            digest = self._hash_token(token.encode())
            expires_at = sessions.add_session(session, digest, caller.id, is_link=is_link)
        self.refresh()
        return expires_at

    def _hash_token(self, token: bytes) -> str:
        """The admin key is in the hash, so that a new one ends every session."""
        return keys.hash_key(self._admin_digest.encode() + token)


class RateLimits:
    """For each key, the time by which its requests so far are paid for.

    The API processes share these times without a lock, so two that count a request at the very
    same moment may count it once.
    """

    def __init__(self) -> None:
        self._paid: Any = RawArray("d", _SLOTS)

    def wait(self, caller: Caller) -> float:
        """Return the seconds until a key with a limit may make a request; if none, 0 or less."""
        assert caller.rate_limit
        burst = max(0.0, 1 - 1 / caller.rate_limit)
        return self._paid[caller.serial % _SLOTS] - burst - monotonic()

    def charge(self, caller: Caller) -> None:
        assert caller.rate_limit
        slot = caller.serial % _SLOTS
        self._paid[slot] = max(self._paid[slot], monotonic()) + 1 / caller.rate_limit
