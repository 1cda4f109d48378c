"""Loads LightGBM, and turns its models into the tree scorer."""

import numpy as np
from scipy import sparse

from fitserve.algorithms.nodes import Nodes, assemble
from fitserve.errors import Unavailable
from fitserve.scoring.arrays import Array
from fitserve.scoring.columns import Column, Number
from fitserve.scoring.features import Codes
from fitserve.scoring.trees import LEAF, Trees

try:
    from lightgbm import Booster, Dataset
except OSError as error:
    raise Unavailable(
        "`boosting` needs the system's OpenMP library on the worker: `apt-get install libgomp1`, "
        "`dnf install libgomp` or `brew install libomp`. The other algorithms work without it."
    ) from error

__all__ = ["Booster", "Dataset", "gains_of", "magnify", "to_trees"]

# Bits of a node's `decision_type`.
_BY_SET, _GAP_GOES_LEFT, _KNOWS_GAPS = 1, 2, 8
# LightGBM reads any value this close to zero as zero, and puts thresholds at both ends.
_ZERO = float(np.float32(1e-35))


def gains_of(columns: list[Column]) -> Array:
    """Return for each column 1, or a power of two that lifts its tiny numbers clear of `_ZERO`."""
    sizes = np.array(
        [max(-(c.low or 0), c.high or 0) if isinstance(c, Number) else 1 for c in columns]
    )
    # With a larger one, the thresholds beside zero would underflow on their way back.
    return np.where(sizes < 1e-20, 2.0 ** np.minimum(-np.frexp(sizes)[1], 800), 1.0)


def magnify(Z: Array, gains: Array) -> Array:
    return Z * gains if gains.max() > 1 else Z


def to_trees(
    booster: Booster,
    features: Codes,
    bias: Array,
    scale: float,
    rounds: int = -1,
    *,
    has_sets: bool = True,
    gains: Array | None = None,
) -> Trees:
    """Read the model's text form, which has every digit and is far quicker than its JSON."""
    text = booster.model_to_string(rounds).partition("end of trees")[0]
    trees = [
        dict(line.split("=") for line in block.splitlines()[1:] if line)
        for block in text.split("\nTree=")[1:]
    ]

    def joined(name: str, dtype: type = np.int64) -> Array:
        return np.array(" ".join(tree.get(name, "") for tree in trees).split(), dtype=dtype)

    # Here all the splits come first, then all the leaves. A child below 0 is leaf number ~child.
    n_leaves = joined("num_leaves")
    n_splits = n_leaves - 1
    first_split = n_splits.cumsum() - n_splits
    first_leaf = n_splits.sum() + n_leaves.cumsum() - n_leaves
    tree_of = np.repeat(np.arange(len(trees)), n_splits)
    left, right = (
        np.where(child >= 0, first_split[tree_of] + child, first_leaf[tree_of] + ~child)
        for child in (joined("left_child"), joined("right_child"))
    )
    feature, kind = joined("split_feature"), joined("decision_type")
    threshold = joined("threshold", np.float64)
    gap_goes_left = np.where(kind & _KNOWS_GAPS, kind & _GAP_GOES_LEFT > 0, threshold >= 0)
    threshold[threshold == -_ZERO] = np.nextafter(-_ZERO, -1)
    if gains is not None:
        threshold /= gains[feature]

    by_set = np.flatnonzero(kind & _BY_SET)
    sets = [np.zeros(0, dtype=np.uint8)]
    sizes = np.diff(features.starts)
    start = 0
    for split in by_set.tolist():
        own = features.codes[features.starts[feature[split]] : features.starts[feature[split] + 1]]
        sets.append(_goes_right(trees[tree_of[split]], int(threshold[split]), int(own.max()) + 1))
        threshold[split], start = start, start + len(sets[-1])

    leaves = np.arange(n_splits.sum(), n_splits.sum() + n_leaves.sum())
    scores = np.repeat(np.arange(len(trees)) % len(bias), n_leaves)
    values = scale * joined("leaf_value", np.float64)
    nodes = Nodes(
        roots=np.where(n_splits > 0, first_split, first_leaf),
        feature=np.append(feature, np.full(len(leaves), LEAF)),
        threshold=np.append(threshold, np.zeros(len(leaves))),
        left=left,
        right=right,
        gap_goes_left=np.append(gap_goes_left, np.ones(len(leaves))),
        cover=np.append(joined("internal_count"), joined("leaf_count")).clip(1),
        values=sparse.csr_array((values, (leaves, scores)), shape=(leaves[-1] + 1, len(bias))),
    )
    return assemble([nodes], bias, (sizes > 0) & has_sets, np.concatenate(sets))


def _goes_right(tree: dict[str, str], index: int, n_codes: int) -> Array:
    """Return a 0 or 1 for each code, from the tree's bit set of the codes that go left."""
    start, end = map(int, tree["cat_boundaries"].split()[index : index + 2])
    words = np.array(tree["cat_threshold"].split()[start:end], dtype="<u4")
    return 1 - np.unpackbits(words.view(np.uint8), count=n_codes, bitorder="little")
