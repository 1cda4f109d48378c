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
from fitserve.api.parameters import TheService
from fitserve.errors import Unavailable
from fitserve.registry import jobs
from fitserve.serving.service import Service
from fitserve.serving.tally import BOUNDS, FIRST_BUCKET, ROWS, SECONDS, Tally

router = APIRouter(tags=["health"])


@router.get(
    "/ops/metrics",
    summary="Get figures for Prometheus",
    response_class=Response,
    responses=gives("text/plain"),
)
def get_figures(request: Request, service: TheService) -> Response:
    """The counts are those of all the API processes of one `fitserve serve`."""
    figures = _Figures(service, request.app.state.predictor.tally)
    return Response(generate_latest(figures), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass(frozen=True)
class _Figures:
    service: Service
    tally: Tally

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
        for labels, counts in sorted(self.tally.totals().items()):
            requests.add_metric(labels, counts[FIRST_BUCKET:].sum())
            by_version[labels[:2]] += counts
        edges = [*map(str, BOUNDS), "+Inf"]
        for labels, counts in by_version.items():
            rows.add_metric(labels, counts[ROWS])
            buckets = zip(edges, counts[FIRST_BUCKET:].cumsum().tolist(), strict=True)
            latency.add_metric(labels, list(buckets), counts[SECONDS])
        yield from (requests, rows, latency)
        loaded = len(self.service.versions)
        yield GaugeMetricFamily("fitserve_loaded_versions", "In the process that answered.", loaded)

        # While the database is away, the other figures are needed most.
        with suppress(Unavailable):
            with self.service.database.reading() as session:
                active = jobs.count_active(session)
            yield GaugeMetricFamily("fitserve_queue_depth", "Jobs that wait.", active["queued"])
            yield GaugeMetricFamily("fitserve_jobs_running", "Jobs that run.", active["running"])
