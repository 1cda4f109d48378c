"""`/ops/metrics`: figures for Prometheus."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from fitserve.api.openapi import gives
from fitserve.api.parameters import TheCaller, TheService
from fitserve.errors import Unavailable
from fitserve.registry import jobs
from fitserve.registry.log import Name
from fitserve.schemas.keys import Caller
from fitserve.serving.service import Service
from fitserve.serving.tally import BOUNDS, FIRST_BUCKET, ROWS, SECONDS, Tally
from fitserve.serving.watching.gauges import Reading

router = APIRouter(tags=["health"])

_MOST_FEATURES = 20


@router.get(
    "/ops/metrics",
    summary="Get figures for Prometheus",
    response_class=Response,
    responses=gives("text/plain"),
)
def get_figures(request: Request, service: TheService, caller: TheCaller) -> Response:
    """The counts are those of all the API processes of one `fitserve serve`."""
    state = request.app.state
    figures = _Figures(service, caller, state.predictor.tally, state.gauges.read())
    return Response(generate_latest(figures), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass(frozen=True)
class _Figures:
    service: Service
    caller: Caller
    tally: Tally
    readings: dict[Name, Reading]

    def collect(self) -> Iterator[Metric]:
        names = ["model", "version"]
        requests = CounterMetricFamily(
            "fitserve_requests", "Prediction requests.", labels=[*names, "status"]
        )
        rows = CounterMetricFamily("fitserve_rows", "Rows predicted.", labels=names)
        latency = HistogramMetricFamily(
            "fitserve_request_duration_seconds",
            "From a prediction request's headers to its answer.",
            labels=names,
        )
        by_version: dict[tuple[str, ...], Any] = defaultdict(float)
        fates = {
            kind: CounterMetricFamily(f"fitserve_{kind}_rows", text, labels=[*names, "fate"])
            for kind, text in (("log", "Predictions with ids."), ("shadow", "Rows for a shadow."))
        }
        for labels, counts in sorted(self.tally.totals().items()):
            if not self.caller.sees(labels[0]):
                continue
            kind, _, fate = labels[2].partition(":")
            if fate:
                fates[kind].add_metric([*labels[:2], fate], counts[ROWS])
                continue
            requests.add_metric(labels, counts[FIRST_BUCKET:].sum())
            by_version[labels[:2]] += counts
        edges = [*map(str, BOUNDS), "+Inf"]
        for labels, counts in by_version.items():
            rows.add_metric(labels, counts[ROWS])
            buckets = zip(edges, counts[FIRST_BUCKET:].cumsum().tolist(), strict=True)
            latency.add_metric(labels, list(buckets), counts[SECONDS])
        yield from (requests, rows, latency, *fates.values(), *self._watch())
        loaded = len(self.service.versions)
        yield GaugeMetricFamily("fitserve_loaded_versions", "In the process that answered.", loaded)

        # While the database is away, the other figures are needed most.
        with suppress(Unavailable):
            with self.service.database.reading() as session:
                active = jobs.count_active(session)
            yield GaugeMetricFamily("fitserve_queue_depth", "Jobs that wait.", active["queued"])
            yield GaugeMetricFamily("fitserve_jobs_running", "Jobs that run.", active["running"])

    def _watch(self) -> Iterator[Metric]:
        def gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"fitserve_{name}", text, labels=["model", "version", *labels])

        drifted = gauge("drifted_features", "Features that have drifted in the last day.")
        psi = gauge("drift_psi", "The stability index of the features that moved most.", "feature")
        flags = gauge("drift_flag", "1 where one of those features has drifted.", "feature")
        moves = gauge("prediction_drift_psi", "The stability index of the predictions.", "target")
        moved = gauge("prediction_drift_flag", "1 where the predictions have drifted.", "target")
        known = gauge("live_rows", "Kept predictions that have an outcome.")
        figures = gauge("live_metric", "The figures on those.", "metric")
        for (model, version), reading in sorted(self.readings.items()):
            if not self.caller.sees(model):
                continue
            labels, drift = [model, str(version)], reading.drift
            drifted.add_metric(labels, len(drift.drifted))
            furthest = sorted(drift.features, key=lambda one: (not one.drifted, -one.psi))
            for sizes, alarms, found in (
                (psi, flags, furthest[:_MOST_FEATURES]),
                (moves, moved, drift.predictions),
            ):
                for one in found:
                    sizes.add_metric([*labels, one.name], one.psi)
                    alarms.add_metric([*labels, one.name], one.drifted)
            if reading.live:
                known.add_metric(labels, reading.live.rows)
                for metric, value in reading.live.headline().items():
                    if value is not None:
                        figures.add_metric([*labels, metric], value)
        yield from (drifted, psi, flags, moves, moved, known, figures)
