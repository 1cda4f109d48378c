"""Scores stored versions on labelled rows, alone and against each other."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitserve.errors import InvalidRequest, TooLarge, quote_all
from fitserve.evaluation.figures import Figures, Weighting
from fitserve.evaluation.labelled import Scored, join_reports
from fitserve.schemas.reports import AnyReport, Comparison, Difference
from fitserve.schemas.training import Decision
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Artifact
from fitserve.scoring.columns import Column, Number
from fitserve.scoring.reader import Reader
from fitserve.serving.subject import Subject
from fitserve.tables.reading import read_matrix
from fitserve.tables.stored import StoredTable
from fitserve.training.plan import has_precision_weights
from fitserve.training.rows import Layout, usable_rows

Source = StoredTable | list[dict[str, Any]]

_MOST_PROBABILITIES = 200_000_000
_HIGHER_IS_BETTER = ("auc", "accuracy", "r2")


@dataclass(frozen=True)
class Assessment:
    report: AnyReport
    rows: Array
    """The indices of the rows that counted."""
    figures: dict[str, Figures]
    """By target."""


def read_source(source: Source, columns: list[Column]) -> Array:
    if isinstance(source, list):
        return Reader(columns).from_rows(source).X
    return read_matrix(source.read_as(columns), columns)


def assess(subject: Subject, source: Source, decision: Decision) -> Assessment:
    artifact, details = subject.served.artifact, subject.details
    warnings: list[str] = []
    X, Y, weight, rows = _read_labelled(artifact, details.weight, source, warnings)
    if len(X) * len(artifact.classes or ()) > _MOST_PROBABILITIES:
        raise TooLarge(
            f"That is over {_MOST_PROBABILITIES:,} probabilities to score. Send fewer rows."
        )
    scales = X[:, len(artifact.features) :]
    report, figures = report_on(subject, artifact.predict(X), Y, weight, scales, decision, X=X)
    is_own = isinstance(source, StoredTable) and source.facts.id == details.dataset
    report.warnings += warnings + subject.evidence.warn_of_seen_rows(X, Y[:, 0], is_own=is_own)
    return Assessment(report, rows, figures)


def report_on(
    subject: Subject,
    answers: Array,
    Y: Array,
    weight: Array,
    scales: Array,
    decision: Decision,
    *,
    X: Array | None = None,
    labels: Array | None = None,
) -> tuple[AnyReport, dict[str, Figures]]:
    """Score a version's answers. `scales` has the offset and the exposure, where it has them."""
    artifact, details = subject.served.artifact, subject.details
    is_precision = has_precision_weights(
        details.request.get("weight_type"), details.task, details.params.get("family")
    )
    weighting = Weighting(weight, np.arange(len(Y)) if is_precision else None)

    reports, figures = {}, {}
    for place, target in enumerate(artifact.targets):
        own = np.flatnonzero(~np.isnan(Y[:, place]))
        if not len(own):
            raise InvalidRequest(f"No row has a value for {quote_all([target.column.name])}.")
        scored = Scored(
            Y[own, place].astype(np.int64 if artifact.classes else np.float64),
            answers if artifact.classes else answers[own, place, None],
            weighting.take(own),
            scales[own, -1] if artifact.exposure else None,
            scales[own, 0] if artifact.offset else None,
            target.members[0].link,
            labels,
        )
        name = target.column.name
        figures[name] = Figures(scored.weighting)
        reports[name] = scored.report(
            artifact.classes, decision, subject.distribution(place), figures[name]
        )
        if X is not None:
            scored.add_levels(reports[name], details.algorithm, artifact.features, X[own])
    report = join_reports(reports)
    report.model, report.version = subject.served.model, subject.served.version
    return report, figures


def _read_labelled(
    artifact: Artifact, weight_name: str | None, source: Source, warnings: list[str]
) -> tuple[Array, Array, Array, Array]:
    """Return the inputs, targets, weights and indices of the rows that count."""
    names = source[0] if isinstance(source, list) else source.profiles
    weight = Number(weight_name) if weight_name and weight_name in names else None
    if weight_name and not weight:
        warnings.append(
            f"The rows lack the weight {quote_all([weight_name])}, so each counts once."
        )
    targets = [target.column for target in artifact.targets]
    layout = Layout(
        artifact.features, targets, artifact.classes, artifact.offset, artifact.exposure, weight
    )
    columns = [*layout.inputs, *targets, *filter(None, [weight])]
    matrix = read_source(source, columns)
    width = len(layout.inputs)
    Y = matrix[:, width : width + len(targets)]
    scales = {column.name: matrix[:, place] for place, column in enumerate(columns)}
    rows = np.flatnonzero(usable_rows(layout, Y, scales, np.arange(len(Y)), warnings))
    return matrix[rows, :width], Y[rows], matrix[rows, -1] if weight else np.ones(len(rows)), rows


def compare(subjects: list[Subject], source: Source) -> Comparison:
    first = subjects[0]
    for subject in subjects[1:]:
        for name in ("target", "task"):
            if getattr(subject.details, name) != getattr(first.details, name):
                raise InvalidRequest(
                    f"Versions {first.served.version} and {subject.served.version} differ in "
                    f"`{name}`, so their figures cannot be compared."
                )
    # Errors must have one price for all, or the costs could not be compared.
    costs = next((subject.costs for subject in subjects if subject.costs), None)
    results = [
        assess(
            one, source, Decision.settled(one.threshold, None if one.threshold is None else costs)
        )
        for one in subjects
    ]
    return Comparison(
        model=first.served.model,
        rows=results[0].report.rows,
        reports=[result.report for result in results],
        differences=[one for result in results[1:] for one in _differences(result, results[0])],
        warnings=[
            f"Version {r.report.version}: {text}" for r in results for text in r.report.warnings
        ],
    )


def _differences(one: Assessment, base: Assessment) -> Iterator[Difference]:
    version, against = one.report.version or 0, base.report.version or 0
    for target, own in one.figures.items():
        other = base.figures[target]
        if not (
            np.array_equal(one.rows, base.rows)
            and np.array_equal(own.weighting.weights, other.weighting.weights)
        ):
            raise InvalidRequest(
                f"Versions {against} and {version} weigh these rows differently, so their figures "
                "cannot be paired. Send rows without the weight column."
            )
        for metric in own.values:
            if paired := own.differ_from(other, metric):
                difference, margin = paired
                is_ahead = (difference > 0) == (metric in _HIGHER_IS_BETTER)
                is_clear = margin is not None and abs(difference) > margin
                yield Difference(
                    version=version,
                    against=against,
                    target=target,
                    metric=metric,
                    difference=difference,
                    confidence=None
                    if margin is None
                    else (difference - margin, difference + margin),
                    better=(version if is_ahead else against) if is_clear else None,
                )
