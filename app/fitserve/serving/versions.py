"""The versions that this process has loaded, and the references that lead to them."""

import re
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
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
from fitserve.scoring.columns import Category
from fitserve.storage import Store

_REFERENCE = re.compile(r"([A-Za-z0-9_-]{1,64})(?:@([A-Za-z0-9_-]{1,64}))?")
_MOST_PRELOADED, _SECONDS_TO_PRELOAD = 20, 0.3
_BYTES_OF_A_VERSION, _BYTES_OF_A_COLUMN, _BYTES_OF_A_LEVEL = 16_000, 1200, 200


@dataclass(eq=False)
class Served:
    model: str
    version: int
    blob: str
    artifact: Artifact
    size: int
    used_at: float = 0.0

    def __post_init__(self) -> None:
        self.success = self.model, self.version, 200
        self.headers: tuple[tuple[bytes, bytes], ...] = (
            (b"fitserve-model", f"{self.model}@{self.version}".encode()),
        )


def parse_reference(reference: str) -> tuple[str, str]:
    """Split `churn@3` into a model and a number or alias; a bare name means `live`."""
    if not (match := _REFERENCE.fullmatch(reference)):
        raise NotFound(
            f"{quote(reference)} is not a model. Write NAME, NAME@3, NAME@latest or NAME@ALIAS."
        )
    selector = match[2] or models.LIVE
    return match[1], str(int(selector)) if selector.isdecimal() else selector


class Versions:
    """`loaded` takes no lock and no SQL. The other methods block, and belong in a thread."""

    def __init__(self, database: Database, store: Store, budget_bytes: int) -> None:
        self._database, self._store, self._budget = database, store, budget_bytes
        self._by_reference: dict[str, Served] = {}
        self._by_number: dict[tuple[str, int], Served] = {}
        self._revision = -1
        self._lock = Lock()
        self.size = 0
        """An estimate of the bytes that the loaded versions take."""

    def __len__(self) -> int:
        return len(self._by_number)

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
            with self._database.reading() as session:
                numbers = models.get_selectors(session, {name for name, _ in self._by_number})
            for reference, old in list(self._by_reference.items()):
                if numbers.get(parse_reference(reference)) == old.version:
                    continue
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
            for served in {*self._by_number.values()} - {*self._by_reference.values()}:
                self._drop(served)
            self._evict()

    def preload(self) -> None:
        """Load the live versions of a small registry, so that no first request waits."""
        deadline = monotonic() + _SECONDS_TO_PRELOAD
        with self._database.reading() as session:
            live = select(AliasRecord.model).filter_by(alias=models.LIVE)
            names = session.scalars(live.limit(_MOST_PRELOADED)).all()
        for name in names:
            if monotonic() > deadline:
                break
            try:
                self.get(name)
            except FitserveError as error:
                log.error("version not loaded", reference=name, cause=str(error))

    def _resolve(self, reference: str) -> Served:
        with self._database.reading() as session:
            record = models.get_version(session, *parse_reference(reference))
        if served := self._by_number.get((record.model, record.version)):
            return served
        content = self._store.get(record.artifact_blob)
        artifact = load_artifact(content)
        # One prediction lays the scorers out, which the first request would otherwise wait for.
        with suppress(InvalidRows):
            artifact.predict(artifact.reader.from_rows([artifact.example]).X)
        size = _estimate_size(artifact, len(content))
        served = Served(record.model, record.version, record.artifact_blob, artifact, size)
        self._by_number[record.model, record.version] = served
        self.size += size
        return served

    def _evict(self) -> None:
        """Drop the versions that were used longest ago, but never the last, down to the budget."""
        if self.size <= self._budget:
            return
        for served in sorted(self._by_number.values(), key=attrgetter("used_at"))[:-1]:
            self._drop(served)
            if self.size <= self._budget:
                break
        kept = {*self._by_number.values()}
        self._by_reference = {key: one for key, one in self._by_reference.items() if one in kept}

    def _drop(self, served: Served) -> None:
        del self._by_number[served.model, served.version]
        self.size -= served.size


def _estimate_size(artifact: Artifact, file_bytes: int) -> int:
    """The arrays, their copies laid out for scoring, and the objects that read values."""
    levels = sum(len(one.levels) for one in artifact.features if isinstance(one, Category))
    objects = _BYTES_OF_A_COLUMN * len(artifact.features) + _BYTES_OF_A_LEVEL * levels
    return 2 * file_bytes + _BYTES_OF_A_VERSION + objects
