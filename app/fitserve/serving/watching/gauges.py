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
from fitserve.serving.watching.apart import on_the_log
from fitserve.serving.watching.live import DRIFT_WINDOW, drift_report, measure_version
from fitserve.serving.watching.outcomes import Joiner, span_of

_SECONDS_FOR_A_SCRAPE = 0.5
# A reading that took longer than a scrape may stands for so many times as long as it took.
_SPACING = 50


@dataclass(frozen=True)
class Reading:
    drift: DriftReport
    live: Report | None
    mark: object
    """Of what the log held for it."""
    due: float


class Gauges:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._readings: dict[Name, Reading] = {}
        self._lock = Lock()

    def read(self) -> dict[Name, Reading]:
        """Renew those that are out of date, for the versions that scored rows in the last day."""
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
            marks = list_watched(session, span_of(log, Window(), DRIFT_WINDOW))
            kept = count_rows(session)
        readings = {name: self._readings[name] for name in marks if name in self._readings}
        for name in sorted(marks, key=lambda name: readings[name].due if name in readings else 0):
            sizes = kept.get(name), kept.get((name[0], OUTCOMES))
            last, mark = readings.get(name), (marks[name], sizes)
            if monotonic() < deadline and not (
                last and (last.mark == mark or last.due > monotonic())
            ):
                with suppress(FitserveError):
                    readings[name] = self._measure(name, mark, has_outcomes=all(sizes))
        self._readings = readings

    def _measure(self, name: Name, mark: object, *, has_outcomes: bool) -> Reading:
        service, reference, started = self._service, f"{name[0]}@{name[1]}", monotonic()
        drift = drift_report(service, service.versions.get(reference), Window(), with_bins=False)
        live = on_the_log(service, _report, reference) if has_outcomes else None
        taken = monotonic() - started
        pause = _SPACING * taken if taken > _SECONDS_FOR_A_SCRAPE else 0
        return Reading(drift, live, mark, started + pause)


def _report(service: Service, reference: str) -> Report:
    subject = service.subject(reference)
    joiner = Joiner(service.log, subject.served.model, span_of(service.log, Window()))
    return measure_version(joiner, subject)[2]
