"""The report on predicted classes and their probabilities."""

from collections.abc import Sequence

import numpy as np

from fitserve.errors import quote_all
from fitserve.evaluation.bands import add_lift, equal_bands
from fitserve.evaluation.figures import Figures, finite
from fitserve.evaluation.ranking import auc_with_influence, cheapest_threshold, roc_curve
from fitserve.schemas.reports import ClassFigures, ClassificationReport, Confusion, ConfusionMatrix
from fitserve.schemas.training import Decision
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Label, choose_classes

CLIP = 1e-15
_MOST_CLASSES_IN_A_MATRIX = 300
_MOST_LISTED = 100


@np.errstate(all="ignore")
def classification_report(
    actual: Array,
    classes: Sequence[Label],
    figures: Figures,
    *,
    probabilities: Array | None = None,
    predicted: Array | None = None,
    decision: Decision,
) -> ClassificationReport:
    """Score class indices. Without `predicted`, the labels follow from the probabilities.

    A decision's costs choose the threshold only where nothing else has decided the labels.
    """
    weighting = figures.weighting
    support = np.bincount(actual, weighting.weights, len(classes))
    prior = support / support.sum()
    is_binary, threshold = len(classes) == 2, None
    if predicted is None and probabilities is not None:
        if is_binary and decision.costs and decision.threshold is None:
            threshold = cheapest_threshold(
                actual == 1, probabilities[:, 1], weighting.weights, decision.costs
            )
        elif is_binary:
            threshold = 0.5 if decision.threshold is None else decision.threshold
        predicted = choose_classes(probabilities, threshold)
    assert predicted is not None

    if probabilities is None:
        for name in ("log_loss", "auc", "brier"):
            figures.undefined(name, "it needs `probabilities`")
    else:
        own = probabilities[np.arange(len(actual)), actual]
        entropy = -prior @ np.log(prior.clip(CLIP, 1 - CLIP))
        figures.add_loss("log_loss", -np.log(own.clip(CLIP, 1 - CLIP)), entropy)
        _add_auc(figures, actual, probabilities, support)
        # By convention the score of two classes counts the positive one alone.
        half = 0.5 if is_binary else 1.0
        squares = np.einsum("ij,ij->i", probabilities, probabilities) - 2 * own + 1
        figures.add_loss("brier", half * squares.clip(0), half * (1 - prior @ prior))
    hits = (predicted == actual).astype(float)
    figures.add_share("accuracy", weighting.mean(hits), hits, prior.max(), weighting.size)
    cost = None
    if costs := decision.costs:
        prices = np.array([costs.false_positive, costs.false_negative])
        losses = prices[actual] * (1 - hits)
        figures.add_loss("mean_cost", losses, (prices * prior).min())
        cost = finite(weighting.weights @ losses)

    per_class = _per_class(figures, classes, actual, predicted, support)
    report = ClassificationReport(
        **figures.fields(),
        per_class=per_class,
        macro_f1=float(np.mean([one.f1 for one in per_class if one.f1 is not None])),
        confusion_matrix=None,
        threshold=threshold,
        costs=costs,
        cost=cost,
        positive_class=classes[1] if is_binary else None,
    )
    weights = weighting.weights
    _add_confusion(report, classes, actual, predicted, weights)
    if probabilities is not None and is_binary:
        add_lift(report, actual, probabilities[:, 1], weights)
        report.calibration = report.lift
        if support.all():
            report.roc = roc_curve(actual == 1, probabilities[:, 1], weights)
    elif probabilities is not None:
        is_top = probabilities.argmax(axis=1) == actual
        report.calibration = equal_bands(is_top, probabilities.max(axis=1), weights)
    return report


def _add_auc(figures: Figures, actual: Array, probabilities: Array, support: Array) -> None:
    present = np.flatnonzero(support)
    if len(present) < 2:
        figures.undefined("auc", "every row has the same actual class")
        return
    if len(present) < len(support):
        figures.warnings.append("`auc` leaves out the classes that have no rows here.")
    scored = present[1:] if len(support) == 2 else present
    total, influence = 0.0, np.zeros(len(actual))
    for label in scored:
        auc, own = auc_with_influence(
            actual == label, probabilities[:, label], figures.weighting.weights
        )
        total += auc
        influence += own
    rarest = support[present].min() / support.sum() * figures.weighting.size
    figures.add_share("auc", total / len(scored), influence / len(scored), 0.5, rarest)


def _per_class(
    figures: Figures, classes: Sequence[Label], actual: Array, predicted: Array, support: Array
) -> list[ClassFigures]:
    weights = figures.weighting.weights
    called = np.bincount(predicted, weights, len(classes))
    right = np.bincount(actual, weights * (actual == predicted), len(classes))
    for name, rows, reason in (
        ("precision", called, "never predicted"),
        ("recall", support, "absent from the actual classes"),
    ):
        if not rows.all():
            labels = quote_all(classes[index] for index in np.flatnonzero(rows == 0).tolist())
            figures.warnings.append(f"`{name}` is undefined for {labels}: {reason}.")
    table = zip(right / called, right / support, 2 * right / (called + support), strict=True)
    return [
        ClassFigures(
            label=label, precision=finite(p), recall=finite(r), f1=finite(f1), support=rows
        )
        for label, rows, (p, r, f1) in zip(classes, support, table, strict=True)
    ]


def _add_confusion(
    report: ClassificationReport,
    classes: Sequence[Label],
    actual: Array,
    predicted: Array,
    weights: Array,
) -> None:
    size = len(classes)
    cells = actual * size + predicted
    if size <= _MOST_CLASSES_IN_A_MATRIX:
        counts = np.bincount(cells, weights, size**2).reshape(size, size)
        if (counts == counts.round()).all() and counts.max() < 2**53:
            counts = counts.astype(np.int64)
        report.confusion_matrix = ConfusionMatrix(labels=list(classes), counts=counts.tolist())
        return
    mistakes, index = np.unique(cells[actual != predicted], return_inverse=True)
    counts = np.bincount(index, weights[actual != predicted])
    report.confusions = [
        Confusion(
            actual=classes[mistakes[at] // size],
            predicted=classes[mistakes[at] % size],
            count=counts[at],
        )
        for at in np.argsort(-counts, kind="stable")[:_MOST_LISTED]
    ]
    present = (one for one in report.per_class if one.support)
    report.per_class = sorted(present, key=lambda one: one.f1 or 0)[:_MOST_LISTED]
