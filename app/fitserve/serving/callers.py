"""The keys that this process knows, and their rate limits."""

from multiprocessing.sharedctypes import RawArray
from threading import Lock
from time import monotonic
from typing import Any

from fitserve.registry import keys
from fitserve.registry.database import Database
from fitserve.registry.revision import get_revision
from fitserve.schemas.keys import ADMIN, Caller
from fitserve.settings import Settings

_SLOTS = 2**16


class Callers:
    """`find` takes no lock and no SQL. `refresh` blocks, and belongs in a thread."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._trust = database, settings.key_cache_seconds
        self._admin = {keys.hash_key(settings.admin_key().encode()): ADMIN}
        self._known: dict[str, Caller] = dict(self._admin)
        self._revision = -1
        self._lock = Lock()
        self.checked_at = -float("inf")
        """When the last refresh that succeeded began."""

    def find(self, key: bytes) -> Caller | None:
        return self._known.get(keys.hash_key(key))

    def is_revoked(self, caller: Caller) -> bool:
        return all(known.id != caller.id for known in self._known.values())

    def is_trusted(self, caller: Caller) -> bool:
        """While the database is away, a key may have been revoked without our knowing."""
        return caller is ADMIN or monotonic() < self.checked_at + self._trust

    def refresh(self) -> None:
        started = monotonic()
        with self._lock, self._database.reading() as session:
            if (revision := get_revision(session)) != self._revision:
                self._known, self._revision = keys.get_callers(session) | self._admin, revision
        self.checked_at = started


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
