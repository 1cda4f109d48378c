"""Looks for signs that a score is too good to be true."""

from collections.abc import Sequence

import numpy as np

from fitserve.errors import quote, quote_all
from fitserve.schemas.reports import AnyReport, ClassificationReport
from fitserve.scoring.arrays import Array
from fitserve.scoring.columns import Column

_MOST_ROWS = 20_000
_MOST_VALUES = 2_000_000
# A feature gives the target away if neighbours along it differ this little, against chance.
_TELLING = 0.02
# Of two outcomes, this lets one row in sixty be the wrong way round.
_TELLING_OF_TWO = 0.07


def warn_if_near_perfect(report: AnyReport) -> list[str]:
    if isinstance(report, ClassificationReport):
        is_perfect = (report.auc or 0) >= 0.999 and report.accuracy >= 0.995
    else:
        is_perfect = report.mse is not None and report.mse <= 0.005 * (report.baseline["mse"] or 0)
    return [
        "The validation score is near-perfect, which is suspicious. Check for a leak: features "
        "that derive from the target, or repeated rows."
    ] * is_perfect


def find_leaks(
    name: str, columns: Sequence[Column], X: Array, y: Array, *, is_class: bool
) -> list[str]:
    """Name the features that give the target away alone, or that tell its zeros from the rest.

    With the rows sorted by such a feature, neighbours have almost the same target. That needs
    no fit, and a column of many levels cannot pass by memorising rows.
    """
    size = int(np.clip(_MOST_VALUES // len(columns), 500, _MOST_ROWS))
    rows = np.random.default_rng(0).choice(len(y), min(size, len(y)), replace=False)
    X, y = X[rows], y[rows]
    views = {"whole": y if is_class else np.searchsorted(np.sort(y), y).astype(float)}
    if not is_class:
        views["zeros"] = (y == 0).astype(np.int64)
    chance = {view: _unrest_by_chance(values) for view, values in views.items()}
    found: dict[str, dict[str, None]] = {"whole": {}, "zeros": {}}
    for column, feature in zip(columns, X.T, strict=False):
        order = np.argsort(feature, kind="stable")
        for view, values in views.items():
            expected, unavoidable = chance[view]
            steps = np.diff(values[order])
            unrest = steps @ steps if values.dtype == float else np.count_nonzero(steps)
            telling = _TELLING_OF_TWO if unavoidable == 1 else _TELLING
            if expected >= 6 + 2 * unavoidable and unrest <= unavoidable + telling * expected:
                found[view][column.name] = None
                break
    claims = {"whole": "gives away the target", "zeros": "tells zero from non-zero in the target"}
    return [
        f"Possible leak: {quote_all(names)} {'each ' * (len(names) > 1)}{claims[view]} "
        f"{quote(name)} by itself. If it is not known at the time of prediction, `exclude` it."
        for view, names in found.items()
        if names and len(y) >= 30
    ]


def _unrest_by_chance(values: Array) -> tuple[float, int]:
    """Return how much neighbours differ in a random order, and at the least."""
    if values.dtype == float:
        return 2 * len(values) * values.var(), 0
    shares = np.bincount(values) / len(values)
    return float(len(values) * (1 - shares @ shares)), int(np.count_nonzero(shares)) - 1
