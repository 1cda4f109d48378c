"""Spreads a search's trials over idle workers, through the registry and the store."""

from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from uuid import uuid4

import msgspec
from sqlalchemy import delete, update

from fitserve.errors import Unavailable
from fitserve.registry.blobs import put_blobs
from fitserve.registry.database import Database
from fitserve.registry.jobs import Attempt
from fitserve.registry.records import VacancyRecord
from fitserve.registry.vacancies import get_vacancies
from fitserve.scoring.archive import dump_parts, load_parts
from fitserve.storage import Store, digest_of
from fitserve.training.search.forks import Forks
from fitserve.training.search.trials import Order, Stage, Trial

_SECONDS_BETWEEN_LOOKS = 0.1


@dataclass
class Sharing:
    """Both ends. An outage, or a helper that dies, costs the search only the trials that it had."""

    database: Database
    store: Store
    attempt: Attempt
    _open: list[str] = field(default_factory=list)
    _ordered: dict[str, tuple[Order, float]] = field(default_factory=dict)
    _lapsed: set[str] = field(default_factory=set)
    _next_look: float = 0.0

    @property
    def has_vacancy(self) -> bool:
        return bool(self._open)

    @property
    def is_busy(self) -> bool:
        return bool(self._ordered)

    def start(self, order: Order) -> None:
        self._ordered[key := self._open.pop()] = order, monotonic()
        self._write(key, order=msgspec.to_builtins(order))

    def collect(self, stage: Stage) -> list[Trial]:
        """Return the trials that have ended or are overdue, and take note of new vacancies."""
        ended = {}
        if monotonic() > self._next_look:
            self._next_look = monotonic() + _SECONDS_BETWEEN_LOOKS
            with suppress(Unavailable):
                with self.database.reading() as session:
                    found = get_vacancies(session, self.attempt)
                taken = self._ordered.keys() | self._lapsed
                self._open = [v.id for v in found if v.id not in taken and v.stage == stage.digest]
                for one in found:
                    if one.result and one.id in self._ordered:
                        ended[one.id] = load_parts(self.store.get(one.result), Trial)
                        self.store.delete(one.result)
        for key, (order, started) in self._ordered.items():
            if key not in ended and monotonic() > started + order.most_seconds:
                ended[key] = Trial(order.candidate, "stopped", monotonic() - started)
        for key, trial in ended.items():
            trial.is_remote = True
            del self._ordered[key]
            self._lapsed.add(key)
            with suppress(Unavailable), self.database.writing() as session:
                session.execute(delete(VacancyRecord).filter_by(id=key))
        return list(ended.values())

    def assist(self, stage: Stage, forks: Forks) -> None:
        """Offer these forks to the search, and carry out its orders until this process is ended."""
        offered: set[str] = set()
        running: dict[str, str] = {}
        while True:
            while len(offered) + len(forks) < forks.slots:
                offered.add(key := uuid4().hex)
                job, number = self.attempt.job_id, self.attempt.number
                with self.database.writing() as session:
                    session.add(VacancyRecord(id=key, job=job, attempt=number, stage=stage.digest))
            with self.database.reading() as session:
                found = get_vacancies(session, self.attempt)
            for one in found:
                if one.id in offered and one.order:
                    order = msgspec.convert(one.order, Order)
                    offered.remove(one.id)
                    running[order.candidate.key] = one.id
                    forks.start(order)
            for trial in forks.collect(_SECONDS_BETWEEN_LOOKS):
                content = dump_parts(trial)
                put_blobs(self.database, self.store, {(digest := digest_of(content)): content})
                self._write(running.pop(trial.candidate.key), result=digest)

    def _write(self, key: str, **values: object) -> None:
        with suppress(Unavailable), self.database.writing() as session:
            session.execute(update(VacancyRecord).filter_by(id=key).values(**values))
