"""The versions that this process has loaded, and the references that lead to them."""

import re
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock
from time import monotonic

from sqlalchemy import select

from fitserve.errors import FitserveError, InvalidRows, NotFound, quote
from fitserve.logs import log
from fitserve.registry import models
from fitserve.registry.database import Database
from fitserve.registry.records import AliasRecord
from fitserve.scoring.archive import load_artifact
from fitserve.scoring.artifact import Artifact
from fitserve.storage import Store

_REFERENCE = re.compile(r"([A-Za-z0-9_-]{1,64})(?:@([A-Za-z0-9_-]{1,64}))?")
_MOST_PRELOADED = 20


@dataclass(eq=False)
class Served:
    model: str
    version: int
    artifact: Artifact
    size: int
    used_at: float = 0.0


def parse_reference(reference: str) -> tuple[str, str]:
    """Split `churn@3` into a model and a number or alias; a bare name means `live`."""
    if not (match := _REFERENCE.fullmatch(reference)):
        raise NotFound(
            f"{quote(reference)} is not a model. Write NAME, NAME@3, NAME@latest or NAME@ALIAS."
        )
    return match[1], match[2] or models.LIVE


class Versions:
    """`loaded` takes no lock and no SQL. The other methods block, and belong in a thread."""

    def __init__(self, database: Database, store: Store, budget_bytes: int) -> None:
        self._database, self._store, self._budget = database, store, budget_bytes
        self._by_reference: dict[str, Served] = {}
        self._revision = -1
        self._lock = Lock()

    def loaded(self, reference: str) -> Served | None:
        if served := self._by_reference.get(reference):
            served.used_at = monotonic()
        return served

    def get(self, reference: str) -> Served:
        if served := self.loaded(reference):
            return served
        with self._lock:
            served = self._resolve(reference)
            served.used_at = monotonic()
            self._by_reference[reference] = served
            self._evict()
            return served

    def refresh(self) -> None:
        """Follow the registry. A reference switches only once its new version is loaded."""
        with self._database.reading() as session:
            revision = models.get_revision(session)
        if revision == self._revision:
            return
        with self._lock:
            for reference, old in list(self._by_reference.items()):
                try:
                    self._by_reference[reference] = new = self._resolve(reference)
                    new.used_at = max(new.used_at, old.used_at)
                except NotFound:
                    del self._by_reference[reference]
                except FitserveError as error:
                    # The old version goes on answering, and the next refresh tries again.
                    log.error("version not loaded", reference=reference, cause=str(error))
                    revision = -1
            self._revision = revision
            self._evict()

    def preload(self) -> None:
        """Load the live versions of a small registry, so that no first request waits."""
        with self._database.reading() as session:
            live = select(AliasRecord.model).filter_by(alias=models.LIVE)
            names = session.scalars(live.limit(_MOST_PRELOADED)).all()
        for name in names:
            try:
                self.get(name)
            except FitserveError as error:
                log.error("version not loaded", reference=name, cause=str(error))

    def _resolve(self, reference: str) -> Served:
        with self._database.reading() as session:
            record = models.get_version(session, *parse_reference(reference))
        for served in self._by_reference.values():
            if (served.model, served.version) == (record.model, record.version):
                return served
        content = self._store.get(record.artifact_blob)
        artifact = load_artifact(content)
        # One prediction lays the scorers out, which the first request would otherwise wait for.
        with suppress(InvalidRows):
            artifact.predict(artifact.reader.read(artifact.reader.flatten([artifact.example])))
        return Served(record.model, record.version, artifact, size=2 * len(content))

    def _evict(self) -> None:
        """Drop the versions that were used longest ago, but never the last, down to the budget."""
        held = sorted(set(self._by_reference.values()), key=lambda served: served.used_at)
        total = sum(served.size for served in held)
        while total > self._budget and len(held) > 1:
            total -= held.pop(0).size
        kept = set(held)
        self._by_reference = {key: one for key, one in self._by_reference.items() if one in kept}
