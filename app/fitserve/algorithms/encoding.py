"""Learns a member's features from a training fold."""

from itertools import pairwise
from math import hypot, sqrt

import numpy as np
from msgspec.structs import replace

from fitserve.algorithms.contract import Run, Sample
from fitserve.scoring.arrays import Array, kernel, reads, writes
from fitserve.scoring.columns import Category
from fitserve.scoring.features import (
    REFERENCE,
    UNKNOWN_CODE,
    UNKNOWN_SLOT,
    Codes,
    Design,
    Indicators,
    Scaled,
)

MOST_LEVELS = 1000
MOST_DENSE_LEVELS = 128
_MOST_RAMPS, _MOST_RAMP_CELLS = 1000, 200_000_000


def encode_for_linear(sample: Sample, run: Run, *, intercept: bool) -> Design:
    """Standardise numbers, and code each category against a reference level.

    Without an intercept nothing is centred, and the first category keeps all of its levels.
    """
    blocks: list[Scaled | Indicators] = []
    needs_reference, numbers = intercept, _scale_all(sample, centred=intercept)
    for place, column in enumerate(sample.columns):
        if not isinstance(column, Category):
            blocks.append(numbers[place])
            continue
        codes, totals = _pool_levels(sample, place, MOST_LEVELS)
        reference = None
        if needs_reference:
            level = run.reference_levels.get(column.name)
            # A gap is no level, and so is the reference only if there is nothing else.
            heaviest = np.where(np.arange(len(totals)) == codes[-1], 0, totals).argmax()
            reference = int(heaviest if level is None or codes[level] < 0 else codes[level])
        blocks.append(_indicators(codes, totals, reference))
        needs_reference = True
    return Design(blocks)


def encode_for_distances(sample: Sample, *, squash: bool) -> Design:
    """Standardise numbers, and give every level a column, so that all levels are equally apart."""
    numbers = _scale_all(sample, centred=True)
    blocks = [
        _indicators(*_pool_levels(sample, place, MOST_DENSE_LEVELS), None)
        if isinstance(column, Category)
        else _made_robust(numbers[place], sample.X[:, place])
        if squash
        else numbers[place]
        for place, column in enumerate(sample.columns)
    ]
    return Design(blocks, squash=squash)


def add_ramps(design: Design, sample: Sample, knots: int) -> Design:
    """Cut each number at its quantiles, so that a weight for each piece can follow any curve."""
    Z = design.apply(np.ascontiguousarray(sample.X[:: len(sample) // 20_000 + 1]))
    numbers = [
        at
        for place, at in zip(*design.runs, strict=True)
        if isinstance(design.blocks[place], Scaled)
    ]
    most = min(_MOST_RAMPS, _MOST_RAMP_CELLS // len(sample))
    shares = np.linspace(0, 1, min(knots, most // max(1, len(numbers))) + 1)
    ramps = []
    for column in numbers:
        edges = np.unique(np.quantile(Z[:, column], shares, method="nearest")).tolist()
        ramps += [(int(column), *ends) for ends in pairwise(edges) if len(edges) > 2]
    return replace(design, ramps=ramps)


def encode_for_trees(sample: Sample, *, order_levels: bool) -> Codes:
    """Keep numbers, and number the levels: as they come, or in the order of their target."""
    fills = np.full(len(sample.columns), np.nan)
    tables = []
    for place, column in enumerate(sample.columns):
        table = np.empty(0)
        if isinstance(column, Category):
            codes, totals = _pool_levels(sample, place, MOST_LEVELS)
            ranks = np.arange(len(totals))
            if order_levels:
                ranks = _rank_by_target(sample, codes[_entries(sample, place)], totals)
            table = np.where(codes >= 0, ranks[codes], UNKNOWN_CODE)
        elif not np.isnan(values := sample.X[:, place]).any():
            # The trees learn no way for gaps here, so a gap is served as a typical value.
            fills[place] = np.median(values[:: len(values) // 100_000 + 1])
        tables.append(table)
    starts = np.cumsum([0, *map(len, tables)], dtype=np.int64)
    return Codes(fills, starts, np.concatenate(tables))


def _scale_all(sample: Sample, *, centred: bool) -> list[Scaled]:
    """Return how each feature would be standardised, were it a number."""
    moments = np.zeros((6, len(sample.columns)))
    _find_moments(sample.X, sample.weight, moments)
    scaled = []
    for low, high, total, middle, squares, gaps in moments.T.tolist():
        mean, scale = (low if total else 0.0), 1.0
        if low < high:
            mean, scale = low + middle * (high - low), (high - low) * sqrt(squares / total)
        spread = scale if centred else hypot(mean, scale)
        scaled.append(Scaled(mean, mean * centred, spread, marks_gaps=bool(gaps and total)))
    return scaled


@kernel(reads("float64", 2), reads("float64"), writes("float64", 2))
def _find_moments(X: Array, weight: Array, moments: Array) -> None:
    """Find each column's range, and its weighted mean and squares in units of that range."""
    low, high, total, mean, squares, gaps = (
        moments[0],
        moments[1],
        moments[2],
        moments[3],
        moments[4],
        moments[5],
    )
    low[:], high[:] = np.inf, -np.inf
    for row in range(len(X)):
        for place in range(len(low)):
            x = X[row, place]
            low[place] = x if x < low[place] else low[place]
            high[place] = x if x > high[place] else high[place]
            gaps[place] += np.isnan(x)
    for row in range(len(X)):
        for place in range(len(low)):
            if not np.isnan(X[row, place]):
                x = (X[row, place] - low[place]) / (high[place] - low[place])
                total[place] += weight[row]
                shift = x - mean[place]
                mean[place] += shift * weight[row] / total[place]
                squares[place] += shift * weight[row] * (x - mean[place])


def _made_robust(scaled: Scaled, values: Array) -> Scaled:
    """Centre and scale by quantiles where a few wild values would flatten all the others."""
    values = values[:: len(values) // 100_000 + 1]
    if np.isnan(values).all():
        return scaled
    low, middle, high = np.nanquantile(values, [0.02, 0.5, 0.98]).tolist()
    # Those quantiles of a normal distribution lie this many standard deviations apart.
    scale = (high - low) / 4.1
    return (
        Scaled(middle, middle, scale, scaled.marks_gaps) if 0 < scale < scaled.scale / 2 else scaled
    )


def _entries(sample: Sample, place: int) -> Array:
    """Return each row's entry in its category's table: the level, or the last one for a gap."""
    column = sample.columns[place]
    assert isinstance(column, Category)
    return np.fmin(sample.X[:, place], len(column.levels)).astype(np.int64)


def _pool_levels(sample: Sample, place: int, most: int) -> tuple[Array, Array]:
    """Return a code for each entry, or -1 if the fold lacks it, and the weight of each code.

    Past `most` codes, the rarest levels share the last one.
    """
    column = sample.columns[place]
    assert isinstance(column, Category)
    totals = np.bincount(_entries(sample, place), sample.weight, len(column.levels) + 1)
    seen = np.flatnonzero(totals)
    own = seen if len(seen) <= most else np.sort(np.argsort(-totals, kind="stable")[: most - 1])
    codes = np.where(totals > 0, len(own), -1)
    codes[own] = np.arange(len(own))
    return codes, np.bincount(codes[seen], totals[seen])


def _indicators(codes: Array, totals: Array, reference: int | None) -> Indicators:
    slots, shares = np.arange(len(totals)), totals / totals.sum()
    if reference is not None:
        slots = np.where(slots == reference, REFERENCE, slots - (slots > reference))
        shares = np.delete(shares, reference)
    return Indicators(np.where(codes >= 0, slots[codes], UNKNOWN_SLOT), shares)


def _rank_by_target(sample: Sample, codes: Array, totals: Array) -> Array:
    """Rank levels by their mean target; for many classes, along the class shares' first axis.

    Each level's mean leans towards the overall one by a row's worth, lest rare levels take
    both ends.
    """
    leaned = (totals + sample.weight.mean())[:, None]
    if len(sample.classes) <= 2:
        centred = sample.y - np.average(sample.y, weights=sample.weight)
        effects = np.bincount(codes, sample.weight * centred) / leaned[:, 0]
    else:
        size = len(sample.classes)
        table = np.bincount(codes * size + sample.y, sample.weight, len(totals) * size)
        shifts = (table.reshape(-1, size) - totals[:, None] * sample.prior) / leaned
        axis = np.linalg.svd(shifts * np.sqrt(totals)[:, None], full_matrices=False)[2][0]
        effects = shifts @ axis
    return effects.argsort(kind="stable").argsort()
