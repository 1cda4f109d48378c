"""Chooses parameters on held-out rows of the training fold itself."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from fitserve.algorithms.contract import Sample
from fitserve.evaluation.splits import Split, split_rows

Candidate = TypeVar("Candidate")


def inner_splits(
    sample: Sample, seed: int, *, folds: int, fraction: float = 0.2, most_rows: int | None = None
) -> list[Split]:
    """Return folds, or for `folds` 1 a holdout; none if the rows are too few.

    They respect groups and time. Every class is on the training side of each. `most_rows`
    draws them from a part of a large sample.
    """
    rows = np.arange(len(sample))
    if most_rows and len(sample) > most_rows:
        labels = sample.y if sample.classes else None
        share = most_rows / len(sample)
        rows = split_rows(len(sample), folds=1, fraction=share, labels=labels, seed=seed)[0][1]
    splits = split_rows(
        len(rows),
        folds=folds,
        fraction=fraction if folds == 1 else None,
        labels=sample.y[rows] if sample.classes else None,
        groups=None if sample.groups is None else sample.groups[rows],
        times=None if sample.times is None else sample.times[rows],
        seed=seed + 1,
    )
    return keep_every_class(sample, [(rows[inside], rows[outside]) for inside, outside in splits])


def keep_every_class(sample: Sample, splits: list[Split]) -> list[Split]:
    """Move the rows of a class that a training side lacks to it, and leave out useless splits."""
    kept = []
    for train, test in splits:
        if sample.classes:
            is_absent = np.bincount(sample.y[train], minlength=len(sample.classes)) == 0
            if is_absent.any():
                train = np.union1d(train, np.flatnonzero(is_absent[sample.y]))
                test = test[~is_absent[sample.y[test]]]
        if len(test) and np.ptp(sample.y[train]) > 0:
            kept.append((train, test))
    return kept


def walk_down(
    candidates: Iterable[Candidate], loss: Callable[[Candidate], float], *, patience: int
) -> Candidate:
    """Try candidates, simplest first, until `patience` in a row gain nothing; return the best."""
    tried = []
    best, least = 0, np.inf
    for index, candidate in enumerate(candidates):
        tried.append(candidate)
        if (value := loss(candidate)) < least:
            best, least = index, value
        elif index - best >= patience:
            break
    return tried[best]
