"""Splits of rows into those that fit and those that test."""

import numpy as np

from fitserve.scoring.arrays import Array

Split = tuple[Array, Array]


def split_rows(
    n_rows: int,
    *,
    folds: int,
    fraction: float | None = None,
    labels: Array | None = None,
    groups: Array | None = None,
    times: Array | None = None,
    seed: int,
) -> list[Split]:
    """Return `folds` splits, or one that tests a `fraction`. Those with an empty side are left out.

    Rows of one group stay together; with `times`, test rows come strictly after training rows;
    otherwise each of `labels` is spread evenly.
    """
    if times is not None:
        shares = [1 - fraction] if fraction else np.arange(1, folds + 1) / (folds + 1)
        moments = np.unique(times)
        cuts = np.unique(np.quantile(times, shares, method="higher").clip(moments[:2][-1]))
        period = np.searchsorted(cuts, times, side="right")
        masks = [(period < later, period == later) for later in range(1, len(cuts) + 1)]
    else:
        random = np.random.default_rng(seed)
        if groups is not None:
            fold = _deal_groups(
                groups, [fraction, 1 - fraction] if fraction else [1] * folds, random
            )
        else:
            order = random.permutation(n_rows)
            if labels is not None:
                order = order[np.argsort(labels[order], kind="stable")]
            turn = np.empty(n_rows, dtype=np.int64)
            turn[order] = np.arange(n_rows)
            fold = turn % folds
            if fraction:
                fold = np.floor((turn + 1) * fraction + 0.5) == np.floor(turn * fraction + 0.5)
        masks = [(fold != test, fold == test) for test in range(1 if fraction else folds)]
    splits = [(np.flatnonzero(train), np.flatnonzero(test)) for train, test in masks]
    return [(train, test) for train, test in splits if len(train) and len(test)]


def _deal_groups(groups: Array, shares: list[float], random: np.random.Generator) -> Array:
    """Give each group, in random order, to the fold that is furthest from its share of rows."""
    _, index, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    fold_of = np.empty(len(sizes), dtype=np.int64)
    filled = [0.0] * len(shares)
    for group in random.permutation(len(sizes)).tolist():
        fold = fold_of[group] = filled.index(min(filled))
        filled[fold] += sizes[group] / shares[fold]
    return fold_of[index]
