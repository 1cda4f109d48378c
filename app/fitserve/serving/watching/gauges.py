"""Drift and live figures for Prometheus, kept so that a scrape does a bounded amount of work."""

from contextlib import suppress
from dataclasses import dataclass
from threading import Lock
from time import monotonic

from fitserve.errors import FitserveError
from fitserve.registry.log import OUTCOMES, Name, count_rows, list_watched
from fitserve.schemas.reports import Report
from fitserve.schemas.watching import DriftReport, Window
from fitserve.serving.service import Service
from fitserve.serving.watching.live import DRIFT_WINDOW, drift_report, measure_version
from fitserve.serving.watching.outcomes import Joiner, span_of

_SECONDS_FOR_A_SCRAPE = 2
# A reading that took longer than this stands for 50 times as long as it took.
_SECONDS_OF_A_CHEAP_ONE, _SPACING = 0.25, 50


@dataclass(frozen=True)
class Reading:
    drift: DriftReport
    live: Report | None
    due: float


class Gauges:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._readings: dict[Name, Reading] = {}
        self._lock = Lock()

    def read(self) -> dict[Name, Reading]:
        """Renew the oldest readings, of the versions that scored rows in the last day."""
        if self._lock.acquire(blocking=False):
            try:
                with suppress(FitserveError):
                    self._renew()
            finally:
                self._lock.release()
        return self._readings

    def _renew(self) -> None:
        log, deadline = self._service.log, monotonic() + _SECONDS_FOR_A_SCRAPE
        with log.reading() as session:
            names = list_watched(session, span_of(log, Window(), DRIFT_WINDOW))
            kept = count_rows(session)
        readings = {name: self._readings[name] for name in names if name in self._readings}
        dues = {name: readings[name].due if name in readings else 0.0 for name in names}
        for name in sorted(names, key=dues.__getitem__):
            if not dues[name] < monotonic() < deadline:
                break
            with suppress(FitserveError):
                has_outcomes = name in kept and (name[0], OUTCOMES) in kept
                readings[name] = self._measure(name, has_outcomes=has_outcomes)
        self._readings = readings

    def _measure(self, name: Name, *, has_outcomes: bool) -> Reading:
        service, reference, started = self._service, f"{name[0]}@{name[1]}", monotonic()
        drift = drift_report(service, service.versions.get(reference), Window(), with_bins=False)
        live = None
        if has_outcomes:
            joiner = Joiner(service.log, name[0], span_of(service.log, Window()))
            live = measure_version(joiner, service.subject(reference))[2]
        taken = monotonic() - started
        return Reading(drift, live, started + _SPACING * taken * (taken > _SECONDS_OF_A_CHEAP_ONE))
