"""How well scores rank one class above the rest."""

import numpy as np

from fitserve.schemas.reports import RocCurve
from fitserve.schemas.training import Costs
from fitserve.scoring.arrays import Array

_MOST_POINTS = 1000


def auc_with_influence(is_positive: Array, scores: Array, weights: Array) -> tuple[float, Array]:
    """Return the AUC, where a tie counts half, and each row's influence on it (DeLong's).

    Only the positive rows are sorted, which keeps many small classes cheap.
    """
    levels, level_of = np.unique(scores[is_positive], return_inverse=True)
    positive = np.bincount(level_of, weights[is_positive])
    negative = np.where(is_positive, 0.0, weights)
    below = np.searchsorted(levels, scores)
    up_to = below + (levels[below.clip(max=len(levels) - 1)] == scores)

    # A row's placement is the share of the other side that it is rightly ordered against.
    passed = np.concatenate([[0], positive.cumsum()]) / positive.sum()
    placement = 1 - (passed[below] + passed[up_to]) / 2
    beaten = sum(np.bincount(edge, negative, len(levels) + 1) for edge in (below, up_to))
    placement[is_positive] = (np.cumsum(beaten) / (2 * negative.sum()))[level_of]

    auc = float(negative @ placement / negative.sum())
    side = np.where(is_positive, positive.sum(), negative.sum()) / weights.sum()
    return auc, (placement - auc) / side


def roc_curve(is_positive: Array, scores: Array, weights: Array) -> RocCurve:
    """Return the curve at every distinct score, or at 1,000 of them spread evenly along it."""
    thresholds, false, true = _count_from_the_top(is_positive, scores, weights)
    fpr, tpr = false / false[-1], true / true[-1]
    kept = np.arange(len(thresholds))
    if len(kept) > _MOST_POINTS:
        kept = np.unique(np.searchsorted(fpr + tpr, np.linspace(0, 2, _MOST_POINTS)))
    return RocCurve(
        fpr=fpr[kept].tolist(),
        tpr=tpr[kept].tolist(),
        thresholds=thresholds[kept].tolist(),
        false_positives=false[kept].tolist(),
        false_negatives=(true[-1] - true[kept]).tolist(),
    )


def cheapest_threshold(is_positive: Array, scores: Array, weights: Array, costs: Costs) -> float:
    """Return a threshold at which these rows' errors cost least.

    Any between two neighbouring scores does as well. Among those, this is the one nearest to
    where a calibrated probability would break even.
    """
    thresholds, false, true = _count_from_the_top(is_positive, scores, weights)
    total = costs.false_positive * false + costs.false_negative * (true[-1] - true)
    cheapest = np.flatnonzero(total <= total.min() * (1 + 1e-12))
    highs = np.append(max(1, thresholds[0]), thresholds[1:])[cheapest]
    lows = np.append(np.nextafter(thresholds[1:], np.inf), 0)[cheapest]
    even = break_even(costs)
    nearest = np.clip(even, lows, highs)
    return float(nearest[np.abs(nearest - even).argmin()])


def break_even(costs: Costs) -> float:
    return costs.false_positive / (costs.false_positive + costs.false_negative)


def _count_from_the_top(is_positive: Array, scores: Array, weights: Array) -> tuple[Array, ...]:
    """Return falling thresholds, and the false and true positives at each."""
    levels, level_of = np.unique(-scores, return_inverse=True)
    thresholds = np.append(np.nextafter(-levels[0], np.inf), -levels)
    sides = (np.bincount(level_of, weights * side).cumsum() for side in (~is_positive, is_positive))
    return thresholds, *(np.append(0, counts) for counts in sides)
