"""The versions that this process has loaded, and the references that lead to them."""

import re
from bisect import bisect_right
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b
from itertools import accumulate
from random import random
from threading import Lock
from time import monotonic
from urllib.parse import parse_qsl

from sqlalchemy import select

from fitserve.errors import FitserveError, InvalidRows, NotFound, quote
from fitserve.logs import log
from fitserve.registry import models
from fitserve.registry.aliases import Key, Routing, get_routings
from fitserve.registry.database import Database
from fitserve.registry.records import AliasRecord
from fitserve.registry.revision import get_revision
from fitserve.schemas.models import Traffic
from fitserve.scoring.archive import load_artifact
from fitserve.scoring.artifact import Artifact
from fitserve.scoring.columns import Category
from fitserve.storage import Store

ROUTING_KEY = "routing_key"
_REFERENCE = re.compile(r"([A-Za-z0-9_-]{1,64})(?:@([A-Za-z0-9_-]{1,64}))?")
_MOST_PRELOADED, _SECONDS_TO_PRELOAD = 20, 0.3
_BYTES_OF_A_VERSION, _BYTES_OF_A_COLUMN, _BYTES_OF_A_LEVEL = 16_000, 1200, 200

# A model, a version and its artifact's digest: all that another process needs to load it.
Identity = tuple[str, int, str]


@dataclass(eq=False)
class Served:
    model: str
    version: int
    blob: str
    artifact: Artifact
    size: int = 0

    def __post_init__(self) -> None:
        self.name = self.model, self.version
        self.success = self.model, self.version, 200
        self.headers: tuple[tuple[bytes, bytes], ...] = (
            (b"fitserve-model", f"{self.model}@{self.version}".encode()),
        )


class Route:
    """Where a reference leads, with its versions loaded. It is only ever replaced whole."""

    def __init__(
        self, routing: Routing, loaded: dict[int, Served], shadows: list[Identity]
    ) -> None:
        self.routing, self.versions, self.used_at = routing, set(loaded.values()), monotonic()
        self.served = loaded[routing.version]
        split = (routing.traffic and routing.traffic.split) or {routing.version: 1.0}
        self._choices = [
            (
                loaded[number],
                routing.threshold if number == routing.version else None,
                tuple(shadow for shadow in shadows if shadow[1] != number),
            )
            for number, share in split.items()
            if share
        ]
        self._ends = list(accumulate(filter(None, split.values())))[:-1]

    def choose(
        self, headers: dict[bytes, bytes], query: bytes
    ) -> tuple[Served, float | None, tuple[Identity, ...]]:
        """Return the version that answers a request, the alias's threshold, and the shadows.

        A routing key has a fixed place between 0 and 1. The versions lie there in their order, so
        raising the share of the newer of two moves no key back to the older.
        """
        if not self._ends:
            return self._choices[0]
        key = headers.get(b"routing-key")
        if not key and query:
            key = dict(parse_qsl(query.decode("latin-1"))).get(ROUTING_KEY, "").encode()
        place = random()
        if key:
            digest = blake2b(key, digest_size=6, key=self.served.model.encode()).digest()
            place = int.from_bytes(digest) / 2**48
        return self._choices[bisect_right(self._ends, place)]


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
        self._routes: dict[str, Route] = {}
        self._by_number: dict[tuple[str, int], Served] = {}
        self._revision = -1
        # Loading takes its own lock, so that one model's slow load delays no other's switch.
        self._lock, self._loading = Lock(), Lock()
        self.size = 0
        """An estimate of the bytes that the loaded versions take."""

    def __len__(self) -> int:
        return len(self._by_number)

    def loaded(self, reference: str) -> Route | None:
        if route := self._routes.get(reference):
            route.used_at = monotonic()
        return route

    def get(self, reference: str) -> Served:
        """Return the version that a reference names; for a bare name, the live one."""
        return self.route(reference).served

    def route(self, reference: str) -> Route:
        if route := self.loaded(reference):
            return route
        with self._loading:
            if route := self.loaded(reference):
                return route
            revision = self._revision
            route = self._resolve(reference)
            with self._lock:
                self._install(reference, route)
                # A refresh that passed meanwhile did not know of this reference.
                self._revision = revision if revision == self._revision else -1
                if self.size > self._budget:
                    self._evict()
            return route

    def refresh(self) -> None:
        """Follow the registry. A reference switches only once its new versions are loaded."""
        with self._database.reading() as session:
            revision = get_revision(session)
        if revision == self._revision:
            return
        with self._lock:
            if revision == self._revision:
                # Another thread has just done it.
                return
            keys = {reference: _key_of(reference) for reference in self._routes}
            with self._database.reading() as session:
                routings = get_routings(session, keys.values())
            for reference, old in list(self._routes.items()):
                if routings.get(keys[reference]) == old.routing:
                    continue
                try:
                    self._install(reference, self._resolve(reference))
                except NotFound:
                    del self._routes[reference]
                except FitserveError as error:
                    # The old version goes on answering, and the next refresh tries again.
                    log.error("version not loaded", reference=reference, cause=str(error))
                    revision = -1
            self._revision = revision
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

    def _resolve(self, reference: str) -> Route:
        name, selector = parse_reference(reference)
        with self._database.reading() as session:
            record = models.get_version(session, name, selector)
            routing = Routing(record.version)
            if not (selector.isdecimal() or selector == models.LATEST):
                key = _key_of(reference)
                routing = get_routings(session, [key]).get(key, routing)
            traffic = routing.traffic or Traffic()
            identities = {
                number: (name, number, models.get_version(session, name, str(number)).artifact_blob)
                for number in {routing.version, *traffic.split, *traffic.shadow}
            }
        loaded = {n: self._load(identities[n]) for n in {routing.version, *traffic.split}}
        return Route(routing, loaded, [identities[number] for number in traffic.shadow])

    def _load(self, identity: Identity) -> Served:
        if served := self._by_number.get(identity[:2]):
            return served
        content = self._store.get(identity[2])
        artifact = load_artifact(content)
        # One prediction lays the scorers out, which the first request would otherwise wait for.
        with suppress(InvalidRows):
            artifact.predict(artifact.reader.from_rows([artifact.example]).X)
        return Served(*identity, artifact, _estimate_size(artifact, len(content)))

    def _install(self, reference: str, route: Route) -> None:
        for served in route.versions:
            if served.name not in self._by_number:
                self._by_number[served.name] = served
                self.size += served.size
        self._routes[reference] = route

    def _evict(self) -> None:
        """Drop the versions that nothing leads to, then the oldest references past the budget."""
        uses = Counter(one.name for route in self._routes.values() for one in route.versions)
        for name in self._by_number.keys() - uses.keys():
            self.size -= self._by_number.pop(name).size
        for reference, route in sorted(self._routes.items(), key=lambda one: one[1].used_at)[:-1]:
            if self.size <= self._budget:
                break
            del self._routes[reference]
            for served in route.versions:
                uses[served.name] -= 1
                if not uses[served.name]:
                    self.size -= self._by_number.pop(served.name).size


def _key_of(reference: str) -> Key:
    return parse_reference(reference) if "@" in reference else (reference, "")


def _estimate_size(artifact: Artifact, file_bytes: int) -> int:
    """The arrays, their copies laid out for scoring, and the objects that read values."""
    levels = sum(len(one.levels) for one in artifact.features if isinstance(one, Category))
    objects = _BYTES_OF_A_COLUMN * len(artifact.features) + _BYTES_OF_A_LEVEL * levels
    return 2 * file_bytes + _BYTES_OF_A_VERSION + objects
