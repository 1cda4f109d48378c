"""Actual against expected values, in bands of rows: lift, calibration, and by a feature's level."""

from collections.abc import Sequence

import numpy as np

from fitserve.evaluation.figures import finite
from fitserve.schemas.reports import Band, LevelBand, Report
from fitserve.scoring.arrays import Array
from fitserve.scoring.columns import Category, Column, Date, Word
from fitserve.scoring.dates import to_moment

_BANDS = 10
_MOST_LEVELS = 50
_MOST_FEATURES = 100


def add_lift(report: Report, actual: Array, predicted: Array, weights: Array) -> None:
    """Add the lift table, and the Gini index where the target is an amount."""
    if not np.isfinite(predicted).all():
        return
    report.lift = equal_bands(actual, predicted, weights)
    if actual.min() >= 0 and np.ptp(actual) > 0:
        gini = _gini(actual, predicted, weights)
        report.gini, report.normalized_gini = (
            finite(gini),
            finite(gini / _gini(actual, actual, weights)),
        )


def equal_bands(actual: Array, predicted: Array, weights: Array) -> list[Band]:
    """Band rows by their prediction into tenths of the weight. Equal predictions stay together."""
    return list(_tally(_cut(predicted, weights), actual, predicted, weights).values())


def by_level(
    columns: Sequence[Column], X: Array, actual: Array, predicted: Array, weights: Array
) -> list[LevelBand]:
    """Band rows by each feature's heaviest levels, or by ranges of its numbers."""
    found = []
    for column, values in zip(columns[:_MOST_FEATURES], X.T, strict=False):
        if isinstance(column, Word):
            continue
        is_gap = np.isnan(values)
        index = np.zeros(len(values), dtype=np.int64)
        if isinstance(column, Category):
            index[~is_gap] = values[~is_gap] + 2
        elif not is_gap.all():
            index[~is_gap] = _cut(values[~is_gap], weights[~is_gap], keep_few=True) + 1
        bands = _tally(index, actual, predicted, weights)
        heaviest = sorted(bands, key=lambda band: -bands[band].weight)[:_MOST_LEVELS]
        for band in sorted(heaviest):
            if not band:
                level = "(missing)"
            elif isinstance(column, Category):
                level = column.levels[band - 2] if band > 1 else "(unseen)"
            else:
                inside = values[index == band]
                ends = dict.fromkeys(
                    show_value(column, end) for end in (inside.min(), inside.max())
                )
                level = " to ".join(ends)
            found.append(LevelBand(feature=column.name, level=level, **dict(bands[band])))
    return found


def show_value(column: Column, value: float) -> str:
    if isinstance(column, Date) and abs(value) < 6e10:
        return to_moment(value).date().isoformat()
    return f"{value:.6g}"


def _cut(values: Array, weights: Array, *, keep_few: bool = False) -> Array:
    distinct, index = np.unique(values, return_inverse=True)
    if keep_few and len(distinct) <= _BANDS:
        return index
    totals = np.bincount(index, weights)
    middles = (totals.cumsum() - totals / 2) / totals.sum()
    return (middles * _BANDS).astype(np.int64).clip(0, _BANDS - 1)[index]


@np.errstate(all="ignore")
def _tally(index: Array, actual: Array, predicted: Array, weights: Array) -> dict[int, Band]:
    rows, totals = np.bincount(index), np.bincount(index, weights)
    seen, expected = (
        np.bincount(index, weights * values) / totals for values in (actual, predicted)
    )
    return {
        band: Band(
            rows=rows[band],
            weight=totals[band],
            actual=finite(seen[band]),
            expected=finite(expected[band]),
            ratio=finite(seen[band] / expected[band]),
        )
        for band in np.flatnonzero(rows).tolist()
    }


def _gini(actual: Array, order_by: Array, weights: Array) -> np.float64:
    index = np.unique(order_by, return_inverse=True)[1]
    widths, amounts = np.bincount(index, weights), np.bincount(index, weights * actual)
    return 1 - widths @ (2 * amounts.cumsum() - amounts) / (widths.sum() * amounts.sum())
