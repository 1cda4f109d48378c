"""Plots of how good the held-out predictions were."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fitserve.evaluation.plots.material import Material, short
from fitserve.evaluation.plots.theme import ACCENT, SECOND, guide, ink, muted, paper, shades
from fitserve.evaluation.ranking import roc_curve
from fitserve.schemas.reports import RocCurve
from fitserve.scoring.arrays import Array

_MOST_CURVES = 10
_MOST_CONFUSED_CLASSES = 40
_MOST_BARS = 25


def roc(figure: Figure, material: Material) -> None:
    axes = _unit_square(figure, "ROC curve", "False positive rate", "True positive rate")
    axes.axline((0, 0), slope=1, **guide())
    for label, curve in _curves(material):
        axes.plot(
            curve.fpr, curve.tpr, label=f"{label} (AUC {np.trapezoid(curve.tpr, curve.fpr):.3f})"
        )
    axes.legend(loc="lower right")


def precision_recall(figure: Figure, material: Material) -> None:
    axes = _unit_square(figure, "Precision and recall", "Recall", "Precision")
    for label, curve in _curves(material):
        true = curve.false_negatives[0] - np.array(curve.false_negatives[1:])
        axes.plot(curve.tpr[1:], true / (true + curve.false_positives[1:]), label=label)
    axes.legend(loc="lower left")


def calibration(figure: Figure, material: Material) -> None:
    assert material.classification
    bands = material.classification.calibration or []
    axes = _unit_square(figure, "Calibration", "Predicted probability", "Observed share")
    axes.axline((0, 0), slope=1, **guide())
    axes.plot(
        _floats([band.expected for band in bands]),
        _floats([band.actual for band in bands]),
        marker="o",
    )


def confusion(figure: Figure, material: Material) -> None:
    matrix = material.classification and material.classification.confusion_matrix
    assert matrix
    counts = np.array(matrix.counts, dtype=float)
    kept = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:_MOST_CONFUSED_CLASSES])
    shares = (counts / counts.sum(axis=1, keepdims=True).clip(1e-300))[np.ix_(kept, kept)]
    counts, labels = counts[np.ix_(kept, kept)], [short(matrix.labels[at], 16) for at in kept]
    figure.set_size_inches(*[np.clip(2 + 0.3 * len(kept), 5, 12)] * 2)
    axes = figure.add_subplot(title="Confusion matrix", xlabel="Predicted", ylabel="Actual")
    edges = np.arange(len(kept) + 1) - 0.5
    axes.pcolormesh(edges, edges, shares, cmap=shades(), vmin=0, vmax=1)
    axes.set_xticks(range(len(kept)), labels, rotation=90 if sum(map(len, labels)) > 50 else 0)
    axes.set_yticks(range(len(kept)), labels)
    axes.invert_yaxis()
    axes.grid(False)
    for row, column in zip(*counts.nonzero(), strict=True):
        colour, size = (
            paper() if shares[row, column] > 0.6 else ink(),
            7 if len(kept) > 10 else 10,
        )
        axes.text(
            column,
            row,
            f"{counts[row, column]:,.0f}",
            ha="center",
            va="center",
            color=colour,
            size=size,
        )


def lift(figure: Figure, material: Material) -> None:
    assert material.validation
    bands = material.validation.lift or []
    gini = "" if material.validation.gini is None else f" (Gini {material.validation.gini:.3f})"
    axes = figure.add_subplot(title=f"Lift{gini}", ylabel=f"Mean {material.target_name}")
    places = range(1, len(bands) + 1)
    axes.bar(
        places, _floats([band.actual for band in bands]), color=ACCENT, alpha=0.45, label="Actual"
    )
    axes.plot(
        places,
        _floats([band.expected for band in bands]),
        marker="o",
        color=SECOND,
        label="Expected",
    )
    axes.set(xticks=places, xlabel="Band, from the lowest prediction to the highest")
    axes.legend()


def residuals(figure: Figure, material: Material) -> None:
    scored = material.held_out
    assert scored
    axes = figure.add_subplot(title="Residuals on held-out rows", ylabel="Actual minus predicted")
    axes.set_xlabel(f"Predicted {material.target_name}")
    axes.axhline(0, **guide())
    predicted = scored.predicted[:, 0]
    axes.plot(predicted, scored.actual - predicted, ".", alpha=0.4, markeredgewidth=0)


def importance(figure: Figure, material: Material) -> None:
    assert material.validation
    ranked = (material.validation.importance or [])[:_MOST_BARS][::-1]
    figure.set_size_inches(6.4, 1.6 + 0.26 * len(ranked))
    loss = "log loss" if material.artifact.classes else "squared error"
    axes = figure.add_subplot(
        title="Permutation importance", xlabel=f"Rise in {loss} when shuffled"
    )
    margins = 1.96 * _floats([one.std_error for one in ranked])
    axes.barh(
        range(len(ranked)),
        _floats([one.importance for one in ranked]),
        xerr=margins,
        ecolor=muted(),
    )
    axes.set_yticks(range(len(ranked)), [short(one.feature) for one in ranked])


def _floats(values: list[float | None]) -> Array:
    return np.array(values, dtype=float)


def _unit_square(figure: Figure, title: str, x: str, y: str) -> Axes:
    figure.set_size_inches(5.4, 5.2)
    return figure.add_subplot(
        title=title, xlabel=x, ylabel=y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02)
    )


def _curves(material: Material) -> Iterator[tuple[str, RocCurve]]:
    """Yield the positive class's curve, or those of the commonest classes against the rest."""
    classes, scored = material.artifact.classes or [], material.held_out
    assert scored
    for index in sorted(material.curve_classes()[:_MOST_CURVES]):
        curve = roc_curve(
            scored.actual == index, scored.predicted[:, index], scored.weighting.weights
        )
        yield short(classes[index]), curve
