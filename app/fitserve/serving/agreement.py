"""Checks that an imported version's details, report and evidence suit its artifact.

They must say truly what it takes and gives, and hold all that reports and plots rely on.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from fitserve.errors import InvalidRequest
from fitserve.evaluation.evidence import Evidence
from fitserve.evaluation.figures import Weighting
from fitserve.evaluation.labelled import Scored
from fitserve.evaluation.plots.material import LARGEST_PLOTTED
from fitserve.schemas.algorithms import CHOICES
from fitserve.schemas.base import NAME_PATTERN, validate
from fitserve.schemas.models import Insight, VersionDetails
from fitserve.schemas.params import Family
from fitserve.schemas.reports import AnyReport, Band, ClassificationReport
from fitserve.schemas.training import TrainRequest
from fitserve.scoring.artifact import Artifact
from fitserve.scoring.columns import Category, Date, Number, Word
from fitserve.scoring.demands import ROUNDING, need, need_array, need_order, need_range, refusing

_TYPES = {
    Number: ("number",),
    Date: ("datetime",),
    Word: ("text",),
    Category: ("category", "boolean", "text"),
}
# Plots are drawn one at a time, and each line or bar takes its while.
_MOST_SHAPES = 100
_LARGEST_WEIGHT = 1e200


def check_details(details: VersionDetails, artifact: Artifact) -> None:
    columns = {column.name: column for column in artifact.features}
    targets = [target.column.name for target in artifact.targets]
    stated = [details.target] if isinstance(details.target, str) else details.target
    _need_same("task", details.task, "classification" if artifact.classes else "regression")
    _need_same("target", stated, targets)
    _need_same("classes", details.classes, artifact.classes)
    _need_same("threshold", details.threshold, artifact.threshold)
    _need_same("offset", details.offset, artifact.offset and artifact.offset.name)
    _need_same("exposure", details.exposure, artifact.exposure and artifact.exposure.name)
    _need_same("features", [feature.name for feature in details.features], list(columns))
    need(
        all(one.type in _TYPES[type(columns[one.name])] for one in details.features),
        "the types of its `features` are not those of its artifact",
    )
    need(details.weight not in [*artifact.reader.names, *targets], "its `weight` has another role")
    need(details.algorithm in CHOICES, "its `algorithm` is unknown to this release")
    need(re.fullmatch(NAME_PATTERN, details.dataset), "its `dataset` is not an id")
    with refusing("its `request` could not be repeated", InvalidRequest):
        validate(TrainRequest, details.request)
    if details.fits and len(targets) > 1:
        _need_same("fits", [fit.target for fit in details.fits], targets)
    for fit in details.fits or []:
        _check_fit(fit, fit.params)
    _check_fit(details, details.params)


def _check_fit(insight: Insight, params: dict[str, Any]) -> None:
    need(params.get("family") in (None, *get_args(Family)), "its `family` is unknown")
    for name in ("power", "theta"):
        shape = params.get(name)
        need(shape is None or (type(shape) in (int, float) and shape > 0), f"`{name}` is unusable")
    for step in insight.loss_curve or []:
        _need_plottable("loss_curve", [step.loss, step.validation_loss])
    for point in (path := insight.path or []):
        terms = point.coefficients or {}
        need(1e-200 < point.alpha < 1e200, "`path` has an impossible `alpha`")
        need(
            len(terms) <= _MOST_SHAPES and terms.keys() == (path[-1].coefficients or {}).keys(),
            "the points of `path` have too many terms, or not the same ones",
        )
        _need_plottable("path", [point.cv_loss, *terms.values()])


def check_report(report: AnyReport | None, details: VersionDetails, artifact: Artifact) -> None:
    metrics = {name: vars(report).get(name, ...) for name in report.confidence} if report else {}
    need(details.metrics == metrics, "its `metrics` are not those of its report")
    if isinstance(report, ClassificationReport):
        _check_figures(report, artifact)
        _check_classes(report, artifact)
    elif report:
        names, reports = [one.column.name for one in artifact.targets], report.targets or {}
        _need_same("targets", list(reports), names if len(names) > 1 else [])
        for own in (report, *reports.values()):
            need(own is report or not own.targets, "a target's report has `targets` of its own")
            _check_figures(own, artifact)


def _check_figures(report: AnyReport, artifact: Artifact) -> None:
    ranked = report.importance or []
    names = {one.feature for one in ranked}
    need(
        len(names) == len(ranked) and names <= {column.name for column in artifact.features},
        "`importance` repeats a feature, or names an unknown one",
    )
    for one in ranked:
        need((one.std_error or 0) >= 0, "`importance` has a negative `std_error`")
        _need_plottable("importance", [one.importance, one.std_error])
    _check_bands("lift", report.lift or [])


def _check_classes(report: ClassificationReport, artifact: Artifact) -> None:
    classes = artifact.classes or []
    _need_same("threshold", report.threshold, artifact.threshold)
    _need_same("positive_class", report.positive_class, classes[1] if len(classes) == 2 else None)
    need({one.label for one in report.per_class} <= {*classes}, "`per_class` has an unknown class")
    _check_bands("calibration", report.calibration or [])
    if matrix := report.confusion_matrix:
        _need_same("labels", matrix.labels, classes)
        sizes = {len(matrix.counts), *map(len, matrix.counts)}
        need(sizes == {len(classes)}, "`counts` does not have a row and a column for each class")
        need_range(np.array(matrix.counts, dtype=float), "counts", 0, _LARGEST_WEIGHT)


def _check_bands(name: str, bands: list[Band]) -> None:
    need(len(bands) <= _MOST_SHAPES, f"`{name}` has over {_MOST_SHAPES} bands")
    for band in bands:
        _need_plottable(name, [band.actual, band.expected])


def check_evidence(evidence: Evidence, report: AnyReport | None, artifact: Artifact) -> Evidence:
    """Return the evidence that is to be kept."""
    for name, hashes in (("seen", evidence.seen), ("inputs", evidence.inputs)):
        need_array(hashes, name, None, dtype="uint64")
        need(len(hashes), f"`{name}` is empty")
        need_order(hashes, name)
    need_array(evidence.groups, "groups", None, finite=False)
    need_array(evidence.last_time, "last_time", None)
    n_classes, places = len(artifact.classes or ()), evidence.held_out.keys()
    need(places <= set(range(len(artifact.targets))), "its evidence is for an unknown target")
    need(places or not (report and n_classes == 2), "its evidence lacks the held-out rows")
    held_out = {at: _check_rows(evidence.held_out[at], n_classes) for at in sorted(places)}
    return replace(evidence, held_out=held_out)


def _check_rows(scored: Scored, n_classes: int) -> Scored:
    need_array(scored.actual, "actual", None, dtype="int64" if n_classes else "float64")
    n_rows = len(scored.actual)
    weights, clusters = scored.weighting.weights, scored.weighting.clusters
    need_array(scored.predicted, "predicted", n_rows, n_classes or 1, finite=False)
    need_array(weights, "weights", n_rows)
    need_range(weights, "weights", 0, _LARGEST_WEIGHT)
    need(weights.sum() > 0, "the held-out rows have no weight")
    if n_classes:
        need_range(scored.actual, "actual", 0, n_classes)
        need_range(scored.predicted, "predicted", -ROUNDING, 1 + ROUNDING)
    else:
        # A fold's prediction may have overflowed, and plots leave such a row out.
        plotted = np.append(scored.actual, scored.predicted[np.isfinite(scored.predicted)])
        need_range(plotted, "predicted", -LARGEST_PLOTTED, LARGEST_PLOTTED)
    if scored.exposure is not None:
        need_array(scored.exposure, "exposure", n_rows)
    if clusters is not None:
        need_array(clusters, "clusters", n_rows, dtype="int64")
        # Counting them takes memory for every number up to the highest.
        clusters = np.unique(clusters, return_inverse=True)[1]
    return replace(scored, weighting=Weighting(weights, clusters))


def _need_same(name: str, stated: object, actual: object) -> None:
    # By their spelling, since 1, 1.0 and true are equal in Python and are different labels.
    need(repr(stated) == repr(actual), f"what it says of `{name}` is not true of its artifact")


def _need_plottable(name: str, values: Iterable[float | None]) -> None:
    need(all(abs(value or 0) < LARGEST_PLOTTED for value in values), f"`{name}` has a huge number")
