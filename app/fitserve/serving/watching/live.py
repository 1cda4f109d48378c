"""Reports on what versions have served: their figures on outcomes, and their drift."""

from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from fitserve.errors import NotFound, quote_all
from fitserve.evaluation.drift import measure_drift
from fitserve.registry.log import OUTCOMES, count_rows, read_totals
from fitserve.schemas.reports import AnyReport, RegressionReport, Report
from fitserve.schemas.training import Decision
from fitserve.schemas.watching import (
    DriftReport,
    LiveClassification,
    LiveRegression,
    LiveReport,
    LiveWindow,
    LiveWithoutRows,
    PeriodFigures,
    VersionFigures,
    Window,
)
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Artifact
from fitserve.serving.assessment import report_on
from fitserve.serving.service import Service
from fitserve.serving.subject import Subject
from fitserve.serving.versions import Served
from fitserve.serving.watching.outcomes import Joiner, actual_column, span_of
from fitserve.tables.reading import read_series

DRIFT_WINDOW = timedelta(days=1)
_MOST_VERSIONS, _MOST_WINDOWS = 20, 200
_FEW_ROWS = 100
_PERIODS = {"hour": "1h", "day": "1d", "week": "1w", "month": "1mo"}


def live_report(service: Service, reference: str, window: LiveWindow) -> LiveReport:
    subject = service.subject(reference)
    model, number = subject.served.name
    joiner = Joiner(service.log, model, span_of(service.log, window))
    with service.log.reading() as session:
        numbers = sorted({version for _, version in count_rows(session, model)} - {OUTCOMES})
        totals = read_totals(session, (model, number), joiner.span)
    rows, pending, report = measure_version(joiner, subject)

    versions = []
    for version in numbers[-_MOST_VERSIONS:]:
        try:
            other = subject if version == number else service.subject(f"{model}@{version}")
        except NotFound:
            continue
        waiting, own = (pending, report) if other is subject else measure_version(joiner, other)[1:]
        fields = {
            "version": version,
            "pending": waiting,
            "validation_metrics": other.details.metrics,
        }
        versions.append(VersionFigures(**_figures(own), **fields))
    windows: list[PeriodFigures] | None = [] if window.by else None
    if window.by and rows is not None:
        starts = pl.col("at").dt.truncate(_PERIODS[window.by])
        groups = sorted(dict(iter(rows.group_by(starts))).items())[-_MOST_WINDOWS:]
        windows = [
            PeriodFigures(**_figures(_report(subject, own)), starts_at=at) for (at,), own in groups
        ]

    fields = dict(report) | vars(joiner.span) | {"model": model, "version": number}
    fields |= {"pending": pending, "unmatched": joiner.count_unmatched(numbers)}
    fields |= {"dropped": totals.dropped, "unshadowed": totals.unshadowed}
    fields |= {"validation_metrics": subject.details.metrics}
    if totals.dropped:
        report.warnings.append(f"{totals.dropped:,} rows with ids were `dropped`, and not kept.")
    if totals.unshadowed:
        report.warnings.append(
            f"{totals.unshadowed:,} rows went `unshadowed`: the shadow fell behind, or could not "
            "read them, in which case the log names the kind of error."
        )
    kind = LiveRegression if isinstance(report, RegressionReport) else LiveClassification
    return (kind if report.rows else LiveWithoutRows)(**fields, windows=windows, versions=versions)


def measure_version(joiner: Joiner, subject: Subject) -> tuple[pl.DataFrame | None, int, Report]:
    """Return its predictions that have outcomes, the number that have none, and the report."""
    rows, pending, is_cut = joiner.join(subject.served.version, only_known=True)
    report = _report(subject, rows)
    if is_cut:
        report.warnings.append(
            f"Only the latest {report.rows:,} outcomes count here. `until` reaches earlier ones."
        )
    return rows, pending, report


def read_actual(artifact: Artifact, rows: pl.DataFrame) -> Array:
    """Return each row's outcome for each target, or NaN if it has none that this version knows."""
    Y = np.full((rows.height, len(artifact.targets)), np.nan)
    for place, target in enumerate(artifact.targets):
        if (series := rows.get_column(actual_column(target.column.name), default=None)) is not None:
            Y[:, place] = read_series(series, target.column)[0]
    return np.where(Y < 0, np.nan, Y) if artifact.classes else Y


def read_labels(artifact: Artifact, rows: pl.DataFrame) -> Array:
    """Return the index of the class that each row was given."""
    outputs = rows["outputs"].to_numpy()
    if artifact.threshold is None:
        return outputs.argmax(axis=1)
    return (outputs[:, 1] >= rows["threshold"].to_numpy()).astype(np.int64)


def _report(subject: Subject, rows: pl.DataFrame | None) -> Report:
    artifact, warnings = subject.served.artifact, []
    if rows is not None:
        Y = read_actual(artifact, rows)
        if unknown := np.count_nonzero(is_void := np.isnan(Y).all(axis=1)):
            warnings.append(
                f"{unknown:,} outcomes are of a class or target that this version lacks."
            )
        is_used = ~is_void & (rows["weight"].to_numpy() > 0)
        if artifact.exposure:
            # As in training, a row with no exposure has no rate to be right or wrong about.
            is_used &= rows["scales"].to_numpy()[:, -1] > 0
        rows, Y = rows.filter(is_used), Y[is_used]
    if rows is None or np.isnan(Y).all(axis=0).any():
        warnings.append(
            "No prediction has an outcome yet. Send `ids` with the rows to predict, and later "
            f"POST them with `actual` to /metrics/{subject.served.model}/outcomes."
        )
        return Report(rows=0, confidence={}, baseline={}, warnings=warnings)

    # Rows count as they were decided, though the threshold may have changed between them.
    thresholds = rows["threshold"].drop_nans().unique()
    decision = Decision.settled(thresholds[0] if len(thresholds) == 1 else None, subject.costs)
    report: AnyReport = report_on(
        subject,
        rows["outputs"].to_numpy(),
        Y,
        rows["weight"].to_numpy(),
        rows["scales"].to_numpy() if "scales" in rows else Y[:, :0],
        decision,
        labels=read_labels(artifact, rows) if len(thresholds) > 1 else None,
    )[0]
    report.warnings += warnings
    return report


def _figures(report: Report) -> dict[str, Any]:
    return {"rows": report.rows, "metrics": report.headline(), "confidence": report.confidence}


def drift_report(
    service: Service, served: Served, window: Window, *, with_bins: bool = True
) -> DriftReport:
    artifact, span = served.artifact, span_of(service.log, window, DRIFT_WINDOW)
    with service.log.reading() as session:
        counts = read_totals(session, served.name, span).counts
    rows = 0 if counts is None else int(counts[0].sum())
    found = [] if counts is None else measure_drift(artifact, counts, with_bins=with_bins)
    features = found[: artifact.signals.n_inputs]
    warnings = []
    if artifact.profile is None:
        warnings.append("This version has no histograms of its training rows. Retrain it.")
    elif rows < _FEW_ROWS:
        warnings.append(
            f"It scored {rows:,} rows in this time, too few to show any but a gross drift."
        )
    if novel := [
        one.name for one in features if (one.unseen or 0) > 0.01 + 2 * (one.unseen_expected or 0)
    ]:
        warnings.append(f"Levels that training never saw are common in {quote_all(novel)}.")
    return DriftReport(
        model=served.model,
        version=served.version,
        **vars(span),
        rows=rows,
        drifted=[one.name for one in sorted(features, key=lambda one: -one.psi) if one.drifted],
        features=features,
        predictions=found[len(features) :],
        warnings=warnings,
    )
