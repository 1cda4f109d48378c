"""What the walk, the sweep and TreeSHAP trust about trees."""

import numpy as np

from fitserve.scoring.arrays import Array
from fitserve.scoring.demands import need, need_array, need_indices, need_order, need_range
from fitserve.scoring.features import Codes
from fitserve.scoring.trees import LEAF, Trees

# An explanation holds some 10 kB for each level.
_MOST_DEPTH = 10_000


def check_trees(trees: Trees, codes: Codes) -> None:
    need_array(trees.feature, "feature", None, dtype="int32")
    n_nodes = len(trees.feature)
    need_array(trees.roots, "roots", None, dtype="int32")
    need_array(trees.left, "left", n_nodes, dtype="int32")
    need_array(trees.threshold, "threshold", n_nodes, finite=False)
    need_array(trees.gap_goes_left, "gap_goes_left", n_nodes, dtype="bool")
    need_array(trees.cover, "cover", n_nodes, dtype="float32")
    need_range(trees.feature, "feature", LEAF, codes.width)
    need_range(trees.cover, "cover", 0, np.inf)
    need(not np.isnan(trees.threshold).any(), "a tree's `threshold` is not a number")
    splits = np.flatnonzero(trees.feature != LEAF)
    _check_links(trees, splits)
    _check_sets(trees, splits, codes)
    _check_entries(trees, splits)


def _check_links(trees: Trees, splits: Array) -> None:
    left = trees.left[splits].astype(np.int64)
    need(len(trees.roots), "a scorer has no trees")
    need((left > splits).all(), "a tree has a child that does not come after its parent")
    # With children after their parents, this leaves no cycle, shared child or stray node.
    reached = np.sort(np.concatenate([trees.roots, left, left + 1]))
    need(
        np.array_equal(reached, np.arange(len(trees.feature))),
        "a node is not one root or the child of one split",
    )
    need(
        all(depth <= _MOST_DEPTH for depth, _ in enumerate(trees.levels())),
        f"a tree is over {_MOST_DEPTH:,} levels deep",
    )


def _check_sets(trees: Trees, splits: Array, codes: Codes) -> None:
    need_array(trees.splits_by_set, "splits_by_set", codes.width, dtype="bool")
    need_array(trees.sets, "sets", None, dtype="uint8")
    need_range(trees.sets, "sets", 0, 2)
    is_category = np.diff(codes.starts) > 0
    need(is_category[trees.splits_by_set].all(), "a tree splits a number by sets of levels")
    by_set = splits[trees.splits_by_set[trees.feature[splits]]]
    need_indices(trees.threshold[by_set], "threshold", len(trees.sets))
    offsets, set_of = np.unique(trees.threshold[by_set], return_inverse=True)
    sizes = np.diff(offsets, append=len(trees.sets))[set_of]
    highest = np.zeros(codes.width)
    highest[is_category] = np.maximum.reduceat(codes.codes, codes.starts[:-1][is_category])
    need(
        (sizes > highest[trees.feature[by_set]]).all(),
        "a tree has a set with fewer entries than its feature has codes",
    )


def _check_entries(trees: Trees, splits: Array) -> None:
    starts = trees.entry_starts
    need_array(trees.bias, "bias", None)
    need(trees.width, "a scorer has no scores")
    need_array(starts, "entry_starts", len(trees.feature) + 1, dtype="int32")
    need_order(starts, "entry_starts")
    need(starts[0] == 0, "`entry_starts` does not start at 0")
    need((starts[splits] == starts[splits + 1]).all(), "a tree has a value at a split")
    need_array(trees.entry_values, "entry_values", int(starts[-1]))
    need_array(trees.entry_scores, "entry_scores", int(starts[-1]), dtype="int32")
    need_range(trees.entry_scores, "entry_scores", 0, trees.width)
