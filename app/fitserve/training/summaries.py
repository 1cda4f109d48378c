"""The artifact's optional sections: conformal scores, a background, and an example row."""

from dataclasses import replace

import numpy as np

from fitserve.algorithms.contract import Run, Sample
from fitserve.evaluation.labelled import Scored
from fitserve.evaluation.splits import split_rows
from fitserve.schemas.params import ForestParams
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Label
from fitserve.scoring.columns import Category, Column, Date, Number, Word
from fitserve.scoring.conformal import MOST_STRATA, Conformal, Stratum
from fitserve.scoring.dates import to_moment
from fitserve.scoring.links import Mean
from fitserve.scoring.member import Member
from fitserve.training.fitting import fit_member
from fitserve.training.validation import spread_rows

_MOST_SCORES = 2000
_MOST_SCALE_ROWS = 20_000
_FEWEST_SCALE_ROWS = 100
_BACKGROUND_ROWS = 32


def fit_conformal(held_out: Sample, scored: Scored, target: Array, run: Run) -> Conformal | None:
    """Score the held-out rows. `target` holds all training values, for their bounds."""
    counts = held_out.counts
    if held_out.classes:
        scores = 1 - scored.predicted[np.arange(len(held_out)), scored.actual]
        return Conformal(_order(scores, counts), len(scores))
    rows = spread_rows(np.flatnonzero(np.isfinite(scored.predicted[:, 0])), _MOST_SCALE_ROWS)
    if not len(rows):
        return None
    errors = np.abs(scored.actual[rows] - scored.predicted[rows, 0])
    if scored.exposure is not None:
        errors /= np.sqrt(scored.exposure[rows])
    scale, spread = _fit_scale(held_out.take(rows), scored.predicted[rows], errors, run)
    scores, counts, bounds = errors / spread, counts[rows], _bounds(target[~np.isnan(target)])
    strata = [] if scored.exposure is None else _stratify(scored.exposure[rows], scores, counts)
    return Conformal(_order(scores, counts), len(rows), scale, *bounds, strata)


def _stratify(exposure: Array, scores: Array, counts: Array) -> list[Stratum]:
    """Cut the rows into about equal runs of exposure, which grow in number and in size together."""
    number = int(np.clip(np.sqrt(len(scores)) / 6, 1, MOST_STRATA))
    # A value that fills a run, as a whole year often does, begins one.
    edges = np.unique(np.sort(exposure)[np.arange(number) * len(scores) // number])
    places = np.searchsorted(edges, exposure, "right") - 1
    runs = [np.flatnonzero(places == place) for place in range(len(edges))]
    return [
        Stratum(_order(scores[run], counts[run]), len(run), least)
        for least, run in zip(edges.tolist(), runs, strict=True)
    ]


def _fit_scale(
    sample: Sample, predicted: Array, sizes: Array, run: Run
) -> tuple[list[Member], Array]:
    """Fit a small forest of the errors' sizes on each half, and score each half by the other."""
    if len(sample) < _FEWEST_SCALE_ROWS or not sizes.any():
        return [], np.ones(len(sample))
    X = np.column_stack([sample.X[:, : len(sample.columns)], predicted])
    # On the log scale, a few wild errors cannot set the scale. The floor is for exact answers.
    y = np.log(sizes + 0.03 * np.median(sizes) + 0.001 * sizes.mean())
    columns = [*sample.columns, Number("")]
    sample = replace(sample, columns=columns, X=X, y=y, weight=sample.counts, offset=None)
    leaf = int(np.clip(np.sqrt(len(sample)), 15, 100))
    params = ForestParams(trees=16, min_samples_leaf=leaf, max_features=min(1.0, 50 / len(columns)))
    members, spread = [], np.ones(len(sample))
    for train, test in split_rows(len(sample), folds=2, groups=sample.groups, seed=run.seed):
        member = fit_member("forest", params, sample.take(train), run).member
        member.link = Mean("log")
        spread[test] = member.predict(X[test])[:, 0]
        member.weight = 0.5
        members.append(member)
    return members, spread


def _order(scores: Array, counts: Array) -> Array:
    """Return evenly spaced quantiles; for few, unweighted rows, the scores themselves."""
    size = min(len(scores), _MOST_SCORES)
    return np.quantile(
        scores, (np.arange(size) + 0.5) / size, weights=counts, method="inverted_cdf"
    )


def _bounds(target: Array) -> tuple[float | None, float | None]:
    """Return the bounds that a target evidently has: ends where rows pile up, 0, and 1."""
    low, high = float(target.min()), float(target.max())
    enough = max(5, 0.001 * len(target))
    floor = low if np.count_nonzero(target == low) >= enough else 0.0 if low >= 0 else None
    if np.count_nonzero(target == high) >= enough:
        return floor, high
    return floor, 1.0 if low >= 0 and 0.5 < high <= 1 else None


def piece_background(sample: Sample, member: Member, seed: int) -> Array:
    """Return rows like the training rows, without being any of them.

    The rows are banded by their score, and each band gives one row whose values come from
    different rows of the band. That keeps each feature's spread and its bearing on the score.
    """
    random = np.random.default_rng(seed)
    size = _BACKGROUND_ROWS * 16
    X = sample.X[random.choice(len(sample), size, p=sample.weight / sample.weight.sum())]
    scores = member.score(X)
    X = X[
        np.argsort(scores[:, 0] if scores.shape[1] == 1 else scores.argmax(axis=1), kind="stable")
    ]
    picks = 16 * np.arange(_BACKGROUND_ROWS)[:, None] + random.integers(
        16, size=(_BACKGROUND_ROWS, X.shape[1])
    )
    return np.take_along_axis(X, picks, axis=0)


def typical_row(columns: list[Column], X: Array) -> dict[str, Label | None]:
    """Return the median of each number or date, and the commonest level of each category."""
    row: dict[str, Label | None] = {}
    for column, values in zip(columns, X[:: len(X) // 10_000 + 1].T, strict=True):
        values = np.sort(values[~np.isnan(values)])
        if not len(values) or isinstance(column, Word):
            row[column.name] = None
        elif isinstance(column, Category):
            row[column.name] = column.levels[np.bincount(values.astype(np.int64)).argmax()]
        elif isinstance(column, Date):
            row[column.name] = to_moment(values[len(values) // 2]).isoformat()
        else:
            median = float(values[len(values) // 2])
            row[column.name] = (
                int(median) if median.is_integer() and abs(median) < 2**53 else median
            )
    return row
