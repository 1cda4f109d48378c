"""One decision tree."""

import numpy as np

from fitserve.algorithms.cart import Grower
from fitserve.algorithms.contract import Fit, Run, Sample
from fitserve.algorithms.encoding import encode_for_trees
from fitserve.algorithms.tuning import inner_splits, walk_down
from fitserve.schemas.params import TreeParams
from fitserve.scoring.features import Codes

_TUNING_ROWS = 25_000
_MOST_ERRORS = 10_000_000


def encode(sample: Sample, params: TreeParams, run: Run) -> Codes:
    return encode_for_trees(sample, order_levels=True)


def fit(sample: Sample, features: Codes, params: TreeParams, run: Run) -> Fit:
    # One row's worth of leaning keeps a small, pure leaf from claiming certainty.
    grower = Grower(sample, features, leaning=1.0)
    shape = params.model_dump(include={"max_depth", "max_features"}) | {"random_state": run.seed}
    leaf = params.min_samples_leaf or _choose_leaf(grower, shape, run)
    tree = grower.grow(grower.weight, min_samples_leaf=leaf, **shape)
    return grower.finish([tree], {"min_samples_leaf": leaf})


def _choose_leaf(grower: Grower, shape: dict[str, object], run: Run) -> int:
    sample = grower.sample
    folds = 3 if len(sample) < 10_000 else 1
    splits = inner_splits(sample, run.seed, folds=folds, most_rows=_TUNING_ROWS)
    if not splits or len(sample) < 30 or len(splits[0][1]) * sample.n_scores > _MOST_ERRORS:
        return 1

    def loss(leaf: int) -> float:
        total = 0.0
        for train, test in splits:
            weight = grower.weight * np.bincount(train, minlength=len(sample))
            tree = grower.grow(weight, min_samples_leaf=leaf, **shape)
            total += (grower.errors([tree], test) ** 2).sum()
        return total

    sizes = [
        leaf for leaf in (256, 128, 64, 32, 20, 12, 8, 4, 2, 1) if leaf <= len(splits[0][0]) / 8
    ]
    # More rows than were tried bear larger leaves, though far from in proportion.
    growth = max(1, len(sample) / _TUNING_ROWS) ** (1 / 3)
    return round(growth * walk_down(sizes or [1], loss, patience=2 if folds == 1 else 3))
