"""The report on predictions that came from anywhere."""

from collections.abc import Iterable, Sequence

import numpy as np

from fitserve.errors import InvalidRequest, InvalidRows, quote, quote_all
from fitserve.evaluation.classification import classification_report
from fitserve.evaluation.figures import Figures, Weighting
from fitserve.evaluation.regression import regression_report
from fitserve.schemas.reports import AnyReport, BarePredictions
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Label
from fitserve.scoring.columns import Category, Number
from fitserve.scoring.reader import Reader
from fitserve.scoring.spelling import spell

# Probabilities are often rounded before they are shared.
_ROUNDING = 0.005


def bare_report(request: BarePredictions) -> AnyReport:
    weights = np.array(request.weights or [1.0] * len(request.actual))
    if weights.min() < 0 or not 0 < weights.sum() < 1e100:
        raise InvalidRequest("`weights` must be from 0 up, and have a positive sum.")
    kept = np.flatnonzero(weights)
    figures = Figures(Weighting(weights[kept]))
    values = [*request.actual, *(request.predicted or [])]
    has_labels = request.classes or any(isinstance(value, str | bool) for value in values)
    is_regression = request.task == "regression" if request.task else not has_labels

    if is_regression:
        if request.classes or request.is_given or request.predicted is None:
            raise InvalidRequest("A regression takes `actual` and `predicted`, and no classes.")
        actual = _numbers(request.actual, "actual")[kept]
        return regression_report(actual, _numbers(request.predicted, "predicted")[kept], figures)

    classes = request.classes or _classes_among(values)
    if len(set(map(spell, classes))) < len(classes):
        raise InvalidRequest("`classes` names a class twice.")
    labels = Category("", [spell(label) for label in classes])
    probabilities = predicted = None
    if request.probabilities:
        probabilities = _probabilities(request.probabilities, len(classes))[kept]
    if request.predicted:
        predicted = _indices(request.predicted, labels, "predicted")[kept]
    if request.is_given and not (len(classes) == 2 and predicted is None):
        raise InvalidRequest("`threshold` and `costs` need the probabilities of two classes.")
    return classification_report(
        _indices(request.actual, labels, "actual")[kept],
        classes,
        figures,
        probabilities=probabilities,
        predicted=predicted,
        decision=request,
    )


def _classes_among(values: Sequence[Label]) -> list[Label]:
    distinct = {spell(value): value for value in reversed(values)}.values()
    if len(distinct) > max(1000, len(values) / 4) or 0 < _count_text(distinct) < len(distinct):
        raise InvalidRequest(
            "`actual` and `predicted` are neither all numbers nor labels of one kind: the text "
            f"includes {quote_all((v for v in distinct if isinstance(v, str)), most=3)}. "
            "Send numbers without quotes, or give `classes` or `task`."
        )
    return sorted(distinct)


def _count_text(values: Iterable[Label]) -> int:
    return sum(isinstance(value, str) for value in values)


def _numbers(values: list[Label], name: str) -> Array:
    numbers = Reader([Number(name)]).read(values)[:, 0]
    if np.isnan(numbers).any():
        raise InvalidRows(f"Row {np.isnan(numbers).argmax() + 1} of `{name}` has no value.")
    return numbers


def _indices(values: list[Label], labels: Category, name: str) -> Array:
    indices = Reader([labels]).read(values)[:, 0]
    if not (indices >= 0).all():
        row = int((indices >= 0).argmin())
        raise InvalidRows(
            f"Row {row + 1} of `{name}` is {quote(values[row])}, which is not one of the "
            f"classes: {quote_all(labels.levels)}."
        )
    return indices.astype(np.int64)


def _probabilities(rows: list[list[float]] | list[float], n_classes: int) -> Array:
    full = [row if isinstance(row, list) else [1 - row, row] for row in rows]
    for number, row in enumerate(full, 1):
        if len(row) != n_classes:
            raise InvalidRows(
                f"Row {number} of `probabilities` needs {n_classes} values, one for each class."
            )
    matrix = np.array(full)
    is_valid = ((matrix >= 0) & (matrix <= 1)).all(axis=1)
    is_valid &= np.abs(matrix.clip(0, 1).sum(axis=1) - 1) <= min(0.05, _ROUNDING * n_classes)
    if not is_valid.all():
        raise InvalidRows(
            f"Row {is_valid.argmin() + 1} of `probabilities` must lie between 0 and 1 and sum to 1."
        )
    return matrix
