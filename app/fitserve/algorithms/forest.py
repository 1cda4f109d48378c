"""A random forest: the mean of trees grown on bootstrap samples, or with random splits."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from fitserve.algorithms.cart import Grower, Grown
from fitserve.algorithms.contract import Fit, Run, Sample
from fitserve.algorithms.encoding import encode_for_trees
from fitserve.algorithms.tuning import inner_splits, walk_down
from fitserve.schemas.params import ForestParams
from fitserve.scoring.arrays import Array
from fitserve.scoring.features import Codes

_TUNING_ROWS = 30_000
_FEW_ROWS = 1000
_TRIAL_TREES = 8
# By default a tree has no more leaves than about this, which bounds the artifact's size.
_MOST_LEAVES = 25_000


def encode(sample: Sample, params: ForestParams, run: Run) -> Codes:
    return encode_for_trees(sample, order_levels=True)


def fit(sample: Sample, features: Codes, params: ForestParams, run: Run) -> Fit:
    # Averaging does the smoothing; this much only keeps a probability from being 0.
    grower = Grower(sample, features, leaning=0.02)
    default_share = "sqrt" if sample.classes else (0.5 if features.width > 4 else 1.0)
    shape = {"max_depth": params.max_depth, "max_features": params.max_features or default_share}
    shape["splitter"] = params.splits
    shape["min_samples_leaf"] = params.min_samples_leaf or _choose_leaf(
        grower, shape, run.part(0, 0.3)
    )
    trees = _grow(grower, np.arange(len(sample)), params.trees, shape, run.part(0.3, 1))
    del shape["splitter"]
    return grower.finish(trees, shape | {"trees": len(trees)})


def _grow(grower: Grower, rows: Array, count: int, shape: dict[str, Any], run: Run) -> list[Grown]:
    def grow(index: int) -> Grown:
        random = np.random.default_rng([run.seed, index])
        drawn = rows if shape["splitter"] == "random" else random.choice(rows, len(rows))
        draws = np.bincount(drawn, minlength=len(grower.weight))
        run.report(index / count)
        return grower.grow(grower.weight * draws, random_state=random.integers(2**31), **shape)

    # Past a deadline, the forest is as many trees as there are, though at least two.
    def grow_in_time(index: int) -> Grown | None:
        return None if index > 1 and run.is_late else grow(index)

    if run.threads == 1:
        return list(filter(None, map(grow_in_time, range(count))))
    with ThreadPoolExecutor(run.threads) as pool:
        return list(filter(None, pool.map(grow_in_time, range(count))))


def _choose_leaf(grower: Grower, shape: dict[str, Any], run: Run) -> int:
    sample = grower.sample
    folds = 3 if _FEW_ROWS < len(sample) < 10_000 else 1
    splits = inner_splits(sample, run.seed, folds=folds, fraction=0.3, most_rows=_TUNING_ROWS)
    smallest = len(sample) // (2 * _MOST_LEAVES) + 1
    if shape["splitter"] == "random" and len(sample) <= _FEW_ROWS:
        # With no bootstrap to vary them, trees grown to single rows would all be too sure.
        return int(np.clip(len(sample) // 20, 1, 4))
    if len(sample) < 500 or not splits:
        return smallest

    def loss(leaf: int) -> float:
        # The errors of two independent halves multiply, on average, to the squared error of an
        # endless forest. A small forest's own error would favour large leaves.
        total = 0.0
        for train, test in splits:
            trees = _grow(grower, train, 2 * _TRIAL_TREES, shape | {"min_samples_leaf": leaf}, run)
            total += (grower.errors(trees[::2], test) * grower.errors(trees[1::2], test)).sum()
        return total

    sizes = [leaf for leaf in (50, 20, 8, 3, 1) if smallest < leaf <= len(sample) / 60]
    return walk_down([*sizes, smallest], loss, patience=2)
