"""The tree scorer: `TreeEnsemble` for most rows, and a loop for those with an unknown level."""

import numpy as np

from fitserve.onnx_export.graph import DOUBLE, INT64, ML, Value
from fitserve.scoring.arrays import Array
from fitserve.scoring.features import UNKNOWN_CODE
from fitserve.scoring.trees import LEAF, Trees

_AT_MOST, _MEMBER = 0, 6
# A row with unknown levels can be at thousands of nodes at once, so few are walked together.
_BLOCK_ROWS = 64


def score_trees(trees: Trees, Z: Value, *, has_levels: bool) -> Value:
    scores = _score_known(trees, Z)
    if has_levels:
        scores = _rescore_unknown(trees, Z, scores)
    return scores + trees.bias


def _score_known(trees: Trees, Z: Value) -> Value:
    counts = np.diff(trees.entry_starts)
    if counts.max() <= 1:
        scores, values = np.zeros((2, len(counts)))
        scores[counts > 0], values[counts > 0] = trees.entry_scores, trees.entry_values
        return _ensemble(trees, Z, scores, values, trees.width)
    # The operator's leaves hold one number, so each tree answers with its leaf's index.
    tree_of, level = np.zeros(len(counts), dtype=np.int64), trees.roots
    tree_of[level] = np.arange(len(level))
    while len(level := level[trees.feature[level] != LEAF]):
        left = trees.left[level]
        tree_of[left] = tree_of[left + 1] = tree_of[level]
        level = np.concatenate([left, left + 1])
    leaves = _ensemble(trees, Z, tree_of, np.arange(float(len(counts))), len(trees.roots))
    rows, _, shares = _start(trees, Z)
    sums = _add_leaves(trees, _no_sums(trees, Z), rows, leaves.flatten().to(INT64), shares)
    return sums.op("Reshape", [-1, trees.width])


def _ensemble(trees: Trees, Z: Value, targets: Array, values: Array, n_targets: int) -> Value:
    """Return (rows, n_targets) sums, where the leaf at node i adds `values[i]` to `targets[i]`."""
    graph, is_leaf = Z.graph, trees.feature == LEAF
    # A tree that is one leaf needs a split, both of whose sides are that leaf.
    is_split = ~is_leaf
    is_split[trees.roots] = True
    splits = np.flatnonzero(is_split)
    left = np.where(is_leaf[splits], splits, trees.left[splits])
    right = left + ~is_leaf[splits]
    split_index = is_split.cumsum() - 1
    index = np.where(is_leaf, is_leaf.cumsum() - 1, split_index)
    by_set = _splits_by_set(trees)[splits]
    lists = {
        "tree_roots": split_index[trees.roots],
        "nodes_featureids": trees.feature[splits].clip(0),
        "nodes_truenodeids": index[left],
        "nodes_trueleafs": is_leaf[left],
        "nodes_falsenodeids": index[right],
        "nodes_falseleafs": is_leaf[right],
        "nodes_missing_value_tracks_true": trees.gap_goes_left[splits],
        "leaf_targetids": targets[is_leaf],
    }
    tensors = {
        "nodes_modes": np.where(by_set, _MEMBER, _AT_MOST).astype(np.uint8),
        "nodes_splits": trees.threshold[splits],
        "leaf_weights": values[is_leaf],
    }
    if by_set.any():
        tensors["membership_values"] = _members(trees, splits[by_set])
    return Z.op(
        "TreeEnsemble",
        domain=ML,
        n_targets=n_targets,
        **{name: graph.integers(array) for name, array in lists.items()},
        **{name: graph.tensor(array) for name, array in tensors.items()},
    )


def _splits_by_set(trees: Trees) -> Array:
    """By node."""
    return trees.splits_by_set[trees.feature] & (trees.feature != LEAF)


def _members(trees: Trees, splits: Array) -> Array:
    """Return the codes that go left at each of these splits, and a NaN after each one's."""
    starts = trees.threshold[splits].astype(np.int64)
    bounds = np.unique(np.append(starts, len(trees.sets)))
    sizes = bounds[bounds.searchsorted(starts) + 1] - starts
    ends = sizes.cumsum()
    codes = np.arange(ends[-1]) - np.repeat(ends - sizes, sizes)
    goes_left = trees.sets[np.repeat(starts, sizes) + codes] == 0
    return np.insert(codes[goes_left].astype(np.float64), goes_left.cumsum()[ends - 1], np.nan)


def _rescore_unknown(trees: Trees, Z: Value, scores: Value) -> Value:
    """Replace the scores of the rows that have an unknown level."""

    def step(sums: Value, rows: Value) -> list[Value]:
        block = rows.op("Slice", [0], [_BLOCK_ROWS])
        places = block.op("Unsqueeze", [1]) * trees.width + np.arange(trees.width)
        sums = sums.op("ScatterElements", places.flatten(), _walk(trees, Z[block]))
        return [sums, rows.op("Slice", [_BLOCK_ROWS], rows.op("Shape"))]

    (rows,) = _keep(Z.equals(UNKNOWN_CODE).row_any().flatten(), _row_numbers(Z))
    return Z.graph.drain(step, scores.flatten(), (rows, INT64)).op("Reshape", [-1, trees.width])


def _walk(trees: Trees, Z: Value) -> Value:
    """Take shares of rows down all trees, a depth at a time, and return the flattened sums."""
    graph, cells, width = Z.graph, Z.flatten(), len(trees.splits_by_set)
    feature, left = graph.constant(trees.feature), graph.constant(trees.left)
    cover = graph.constant(trees.cover)

    def step(sums: Value, rows: Value, nodes: Value, shares: Value) -> list[Value]:
        is_leaf = feature[nodes].to(INT64).equals(LEAF)
        sums = _add_leaves(trees, sums, *_keep(is_leaf, rows, nodes, shares))
        rows, nodes, shares = _keep(is_leaf.op("Not"), rows, nodes, shares)
        value = cells[rows * width + feature[nodes].to(INT64)]
        lefts = left[nodes].to(INT64)
        rights = lefts + 1
        own, other = cover[lefts].to(DOUBLE), cover[rights].to(DOUBLE)
        part = value.equals(UNKNOWN_CODE).choose(
            own / (own + other), _goes_left(trees, nodes, value).to(DOUBLE)
        )
        rows, nodes, shares = (
            graph.op("Concat", *sides, axis=0)
            for sides in ((rows, rows), (lefts, rights), (shares * part, shares * (1.0 - part)))
        )
        return [sums, *_keep(shares > 0.0, rows, nodes, shares)]

    rows, nodes, shares = _start(trees, Z)
    return graph.drain(step, _no_sums(trees, Z), (rows, INT64), (nodes, INT64), (shares, DOUBLE))


def _goes_left(trees: Trees, nodes: Value, value: Value) -> Value:
    graph = nodes.graph
    threshold = graph.constant(trees.threshold)[nodes]
    gap_goes_left = graph.constant(trees.gap_goes_left)[nodes]
    goes_left = (value <= threshold) | (value.op("IsNaN") & gap_goes_left)
    if not len(trees.sets):
        return goes_left
    by_set = graph.constant(_splits_by_set(trees))[nodes] & (value >= 0.0)
    is_member = graph.constant(trees.sets == 0)[by_set.choose(threshold + value, 0.0).to(INT64)]
    return (by_set & is_member) | (by_set.op("Not") & goes_left)


def _add_leaves(trees: Trees, sums: Value, rows: Value, leaves: Value, shares: Value) -> Value:
    """Add each leaf's share to its row's flattened sums: all first entries, then all second."""
    graph = sums.graph
    starts = graph.constant(trees.entry_starts)
    scores, values = graph.constant(trees.entry_scores), graph.constant(trees.entry_values)

    def step(sums: Value, rows: Value, entries: Value, ends: Value, shares: Value) -> list[Value]:
        places = rows * trees.width + scores[entries].to(INT64)
        sums = sums.op("ScatterElements", places, shares * values[entries], reduction="add")
        return [sums, *remaining(rows, entries + 1, ends, shares)]

    def remaining(rows: Value, entries: Value, ends: Value, shares: Value) -> list[Value]:
        return _keep(entries < ends, rows, entries, ends, shares)

    pending = remaining(rows, starts[leaves].to(INT64), starts[leaves + 1].to(INT64), shares)
    return graph.drain(step, sums, *zip(pending, (INT64, INT64, INT64, DOUBLE), strict=True))


def _start(trees: Trees, Z: Value) -> list[Value]:
    """Return a row, a root and a share of 1 for each pair of a row and a tree."""
    rows = _row_numbers(Z).op("Unsqueeze", [1])
    shape = rows.op("Shape") * [1, len(trees.roots)]
    parts = rows, trees.roots.astype(np.int64), 1.0
    return [Z.graph.op("Expand", part, shape).flatten() for part in parts]


def _row_numbers(Z: Value) -> Value:
    return Z.graph.op("Range", 0, Z.op("Shape")[0], 1)


def _no_sums(trees: Trees, Z: Value) -> Value:
    return Z.graph.op("Expand", 0.0, Z.op("Shape", end=1) * trees.width)


def _keep(flags: Value, *vectors: Value) -> list[Value]:
    return [vector.op("Compress", flags) for vector in vectors]
