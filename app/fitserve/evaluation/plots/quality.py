"""Plots of how good the held-out predictions were."""

from collections.abc import Callable
from math import isqrt

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from fitserve.evaluation.plots.material import Material, compact, short, short_all
from fitserve.evaluation.plots.theme import ACCENT, faint, guide, ink, muted, paper, shades
from fitserve.evaluation.ranking import roc_curve
from fitserve.schemas.reports import RocCurve
from fitserve.scoring.arrays import Array

_MOST_NAMED_CURVES, _MOST_CURVES = 6, 30
_MOST_CONFUSED_CLASSES = 30
_MOST_BARS = 15
_MOST_DOTS, _MOST_BANDS = 1000, 15


def roc(figure: Figure, material: Material) -> str:
    def trace(curve: RocCurve) -> tuple[Array, Array, float]:
        return np.array(curve.fpr), np.array(curve.tpr), np.trapezoid(curve.tpr, curve.fpr)

    axes = _unit_square(figure, "False positive rate", "True positive rate")
    axes.axline((0, 0), slope=1, **guide())
    note = _draw_curves(axes, material, trace, "AUC")
    axes.legend(loc="lower right")
    return note


def precision_recall(figure: Figure, material: Material) -> str:
    def trace(curve: RocCurve) -> tuple[Array, Array, float]:
        true = curve.false_negatives[0] - np.array(curve.false_negatives[1:])
        precision = true / (true + curve.false_positives[1:])
        # Flat from a recall of 0, or a class that is told apart at once would be a lone point.
        return np.array(curve.tpr), np.r_[precision[0], precision], np.diff(curve.tpr) @ precision

    axes = _unit_square(figure, "Recall", "Precision")
    note = _draw_curves(axes, material, trace, "mean precision")
    axes.legend(loc="lower left")
    return note


def calibration(figure: Figure, material: Material) -> str:
    assert material.classification
    bands, classes = material.classification.calibration or [], material.artifact.classes or []
    axes = _unit_square(figure, "Predicted probability", "Observed share")
    axes.axline((0, 0), slope=1, **guide())
    expected, actual = _floats([b.expected for b in bands]), _floats([b.actual for b in bands])
    axes.plot(expected, actual, marker="o")
    what = material.outcome if len(classes) == 2 else "probability of the likeliest class"
    return f"Held-out rows in bands, by the {what}"


def confusion(figure: Figure, material: Material) -> str:
    matrix = material.classification and material.classification.confusion_matrix
    assert matrix
    counts = np.array(matrix.counts, dtype=float)
    mistakes = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
    kept = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CONFUSED_CLASSES])
    # By the root, so that a few percent of mistakes can be seen.
    depths = np.sqrt(counts / counts.sum(axis=1, keepdims=True).clip(1e-300))[np.ix_(kept, kept)]
    counts, size = counts[np.ix_(kept, kept)], len(kept)
    labels = short_all([matrix.labels[at] for at in kept], 18)
    is_crowded = size * max(map(len, labels)) > 56
    figure.set_figheight((5.6 if size > 10 else 4.4) + 0.6 * is_crowded)
    axes = figure.add_subplot(xlabel="Predicted", ylabel="Actual")
    axes.set(xlim=(-0.5, size - 0.5), ylim=(size - 0.5, -0.5), frame_on=False)
    axes.grid(False)
    tick_size = 9 if size <= 20 else 8
    axes.set_xticks(range(size), labels, size=tick_size, rotation=90 * is_crowded)
    axes.set_yticks(range(size), labels, size=tick_size)
    rows, columns = counts.nonzero()
    square = 0.5 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    cells = list(np.column_stack([columns, rows])[:, None] + square)
    colours = shades()(depths[rows, columns])
    axes.add_collection(PolyCollection(cells, facecolors=colours, edgecolors=paper()))
    for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
        count = counts[row, column]
        axes.text(
            column,
            row,
            compact(count, digits=3)
            if count < 100 or (size > 8 and count >= 1e4)
            else f"{count:,.0f}",
            ha="center",
            va="center",
            color=paper() if depths[row, column] > 0.7 else ink(),
            size=np.clip(130 / size, 5.5, 11),
            in_layout=False,
        )
    if size < len(matrix.labels):
        return f"The {size} most confused of {len(matrix.labels)} classes, on held-out rows"
    return "Held-out rows, shaded by their share of the actual class"


def lift(figure: Figure, material: Material) -> str:
    assert material.validation
    bands, gini = material.validation.lift or [], material.validation.gini
    axes = figure.add_subplot(xlabel="Band, from the lowest prediction to the highest")
    places = range(1, len(bands) + 1)
    axes.plot(places, _floats([band.actual for band in bands]), "o-", label="Actual")
    axes.plot(
        places, _floats([band.expected for band in bands]), "s--", ms=4, lw=1.3, label="Predicted"
    )
    axes.set_xticks(places)
    axes.grid(False, axis="x")
    axes.legend()
    note = f"Mean {material.outcome}, on held-out rows"
    return note if gini is None else f"{note}; Gini {gini:.3f}"


def residuals(figure: Figure, material: Material) -> str:
    scored = material.held_out
    assert scored
    axes = figure.add_subplot(
        xlabel=f"Predicted {material.target_name}", ylabel="Actual minus predicted"
    )
    axes.axhline(0, **guide())
    order = np.argsort(scored.predicted[:, 0], kind="stable")
    predicted = scored.predicted[order, 0]
    errors = scored.actual[order] - predicted
    if material.shows_rows:
        # The worst errors are the ones to see, and an even sample would miss them.
        even = np.linspace(0, len(errors) - 1, _MOST_DOTS).astype(int)
        dots = np.union1d(even, np.argsort(-np.abs(errors))[:20])
        axes.plot(predicted[dots], errors[dots], ".", color=muted(), alpha=0.4, mew=0, zorder=1)
    bands = np.array_split(range(len(errors)), np.clip(isqrt(len(errors)) // 2, 1, _MOST_BANDS))
    weights = scored.weighting.weights[order]
    middles, means, squares = (
        np.array([np.average(values[band], weights=weights[band]) for band in bands])
        for values in (predicted, errors, errors.clip(-1e150, 1e150) ** 2)
    )
    spreads = np.sqrt((squares - means.clip(-1e150, 1e150) ** 2).clip(0))
    low, high = means - spreads, means + spreads
    axes.plot(middles, means, marker="o", ms=3.5, label="Mean")
    axes.fill_between(
        middles,
        low,
        high,
        color=ACCENT,
        alpha=0.25,
        label="\N{PLUS-MINUS SIGN} a standard deviation",
    )
    figure.legend(loc="outside lower center", ncols=2)
    return "Held-out rows, in bands by their prediction"


def importance(figure: Figure, material: Material) -> str:
    assert material.validation
    every = material.validation.importance or []
    ranked = every[:_MOST_BARS]
    figure.set_figheight(max(2.4, 1.25 + 0.21 * len(ranked)))
    loss = "log loss" if material.artifact.classes else "squared error"
    axes = figure.add_subplot(
        xlabel=f"Rise in {loss} when shuffled", ylim=(len(ranked) - 0.4, -0.6)
    )
    axes.barh(
        range(len(ranked)),
        _floats([one.importance for one in ranked]),
        height=0.66,
        xerr=1.96 * _floats([one.std_error for one in ranked]),
        error_kw={"ecolor": ink(), "elinewidth": 0.9},
    )
    axes.set_yticks(range(len(ranked)), [short(one.feature) for one in ranked])
    axes.locator_params(axis="x", nbins=6)
    axes.grid(False, axis="y")
    which = (
        f"The top {len(ranked)} of {len(every):,} features, on"
        if len(ranked) < len(every)
        else "On"
    )
    return f"{which} held-out rows, with 95% intervals"


def _floats(values: list[float | None]) -> Array:
    return np.array(values, dtype=float)


def _unit_square(figure: Figure, x: str, y: str) -> Axes:
    return figure.add_subplot(xlabel=x, ylabel=y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def _draw_curves(
    axes: Axes,
    material: Material,
    trace: Callable[[RocCurve], tuple[Array, Array, float]],
    area_name: str,
) -> str:
    """Draw the positive class's curve, or each class's against the rest, naming the weakest."""
    classes, scored = material.artifact.classes or [], material.held_out
    assert scored
    weights = scored.weighting.weights
    curves = {
        index: trace(roc_curve(scored.actual == index, scored.predicted[:, index], weights))
        for index in material.curve_classes()
    }
    labels = short_all(classes, 28)
    weakest = sorted(curves, key=lambda index: curves[index][2])[:_MOST_CURVES]
    for index in weakest[_MOST_NAMED_CURVES:]:
        axes.plot(*curves[index][:2], **faint())
    for index in sorted(weakest[:_MOST_NAMED_CURVES]):
        x, y, area = curves[index]
        axes.plot(x, y, label=f"{labels[index]} ({area_name} {area:.3f})")
    if len(curves) > _MOST_NAMED_CURVES:
        return (
            f"Each class against the rest, on held-out rows; the weakest of {len(curves)} are named"
        )
    return (
        "Each class against the rest, on held-out rows" if len(classes) > 2 else "On held-out rows"
    )
