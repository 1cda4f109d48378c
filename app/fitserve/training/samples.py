"""Turns read rows into the sample of one target."""

from dataclasses import replace

import numpy as np

from fitserve.algorithms.contract import Sample
from fitserve.errors import InvalidRows, quote
from fitserve.evaluation.evidence import hash_rows
from fitserve.evaluation.figures import Weighting
from fitserve.evaluation.labelled import Scored
from fitserve.scoring.arrays import Array
from fitserve.scoring.links import Link
from fitserve.training.plan import Plan
from fitserve.training.rows import Layout, Rows

_MOST_PIECES = 20_000


def to_sample(plan: Plan, layout: Layout, place: int, rows: Rows) -> Sample:
    y, weight = rows.Y[:, place], rows.weight
    counts = np.ones(len(y)) if plan.has_precision_weights else weight
    if layout.exposure:
        y, weight = y / rows.X[:, -1], weight * rows.X[:, -1]
    sample = Sample(
        layout.features,
        rows.X,
        y.astype(np.int64) if layout.classes else np.ascontiguousarray(y),
        layout.classes or [],
        weight,
        counts,
        offset=rows.X[:, len(layout.features)].copy() if layout.offset else None,
        groups=rows.groups,
        times=rows.times,
        places=np.arange(len(y)),
    )
    is_gap = np.isnan(y)
    if is_gap.all():
        raise InvalidRows(f"None of the rows that count has a {quote(layout.targets[place].name)}.")
    return _unfold_counts(sample.take(np.flatnonzero(~is_gap)) if is_gap.any() else sample)


def to_scored(
    plan: Plan, layout: Layout, sample: Sample, predicted: Array, link: Link | None
) -> Scored:
    """Undo the division by the exposure: reports are on the target's own scale."""
    clusters = sample.groups
    if clusters is None and plan.has_precision_weights:
        clusters = np.arange(len(sample))
    if not layout.exposure:
        weighting = Weighting(sample.weight, clusters)
        return Scored(sample.y, predicted, weighting, None, sample.offset, link)
    exposure = sample.X[:, -1].copy()
    weighting = Weighting(
        sample.weight / exposure if layout.weight else np.ones(len(sample)), clusters
    )
    totals = sample.y * exposure, predicted * exposure[:, None]
    return Scored(*totals, weighting, exposure, sample.offset, link)


def _unfold_counts(sample: Sample) -> Sample:
    """Cut the rows of a table of counts into pieces, down to single cases where they are few.

    Such a table has a row for each outcome of each combination. Holding out whole rows would
    leave a combination with only its other outcomes to learn from, and invert the figures.
    Rows with features of their own stay whole, lest a model be tested on a copy of one.
    """
    counts = sample.counts
    if len(sample) > _MOST_PIECES or counts.max() < 2 or (counts % 1).any():
        return sample
    twins = np.unique(hash_rows(sample.X, np.zeros(len(sample))), return_counts=True)[1]
    if twins[twins > 1].sum() < len(sample) / 2:
        return sample
    pieces = np.ceil(counts * min(1, _MOST_PIECES / counts.sum()))
    rows = np.repeat(np.arange(len(sample)), pieces.astype(np.int64))
    cut = sample.take(rows)
    return replace(cut, weight=cut.weight / pieces[rows], counts=cut.counts / pieces[rows])
