"""Exact Shapley values of trees, with absent features following the training rows (TreeSHAP).

A leaf's weight is a product with one factor for each feature on its path: `one` if the feature
is present and `zero` if not. A feature's Shapley value is the integral over t in [0, 1] of that
product's derivative, with each factor at `zero + t * (one - zero)`. The integrand is a
polynomial, so Gauss-Legendre points give it exactly, in one walk of each tree. The walk is the
same for every row, so it carries many *lanes*, each a row at one point, in vector registers.
"""

from functools import lru_cache

import numpy as np
from numba import uint64

from fitserve.scoring.arrays import Array, kernel, reads, writes
from fitserve.scoring.features import UNKNOWN_CODE
from fitserve.scoring.trees import LEAF, TREE_ARRAYS, Trees

_MOST_LANES = 256


@lru_cache
def quadrature(degree: int) -> tuple[Array, Array]:
    """Return points in (0, 1), and weights, that integrate polynomials of this degree exactly."""
    points, weights = np.polynomial.legendre.leggauss(degree // 2 + 1)
    return (points + 1) / 2, weights / 2


def tree_shap(trees: Trees, Z: Array, readouts: Array) -> Array:
    """Return (n_rows, n_features) contributions to each row's scores times its readout."""
    points, weights = quadrature(min(trees.depth, Z.shape[1]) - 1 if trees.depth else 0)
    size = max(1, _MOST_LANES // len(points))
    rows_of: dict[bytes, list[int]] = {}
    for row, readout in enumerate(readouts):
        rows_of.setdefault(readout.tobytes(), []).append(row)
    contributions = np.zeros(Z.shape)
    for alike in rows_of.values():
        readout = readouts[alike[0]].copy()
        # A tree that adds to another class's score alone has no part in this one's.
        roots = trees.roots[(trees.score_of < 0) | (readout[trees.score_of] != 0)]
        for start in range(0, len(alike), size):
            rows = alike[start : start + size]
            values = np.repeat(Z[rows].T, len(points), axis=1)
            credits = np.zeros(values.shape)
            _walk(
                values,
                np.tile(points, len(rows)),
                readout,
                trees.depth,
                roots,
                *trees.arrays,
                credits,
            )
            contributions[rows] = (credits.reshape(len(values), len(rows), -1) @ weights).T
    return contributions


@kernel(
    reads("float64", 2),
    reads("float64"),
    reads("float64"),
    "int64",
    reads("int32"),
    *TREE_ARRAYS,
    writes("float64", 2),
)
def _walk(
    values: Array,
    points: Array,
    readout: Array,
    height: int,
    roots: Array,
    feature: Array,
    threshold: Array,
    left: Array,
    gap_goes_left: Array,
    cover: Array,
    splits_by_set: Array,
    sets: Array,
    entry_starts: Array,
    entry_scores: Array,
    entry_values: Array,
    credits: Array,
) -> None:
    width, n_lanes = values.shape
    # By depth: the node, its children that are done, and what its edge made of its parent's
    # feature's factor. Depth 0 has the factor of a feature that no split has met.
    nodes, visited = np.zeros(height + 1, dtype=np.int64), np.zeros(height + 1, dtype=np.int64)
    zero, one = np.ones(height + 1), np.ones((height + 1, n_lanes))
    inverse, products = np.ones((height + 1, n_lanes)), np.ones((height + 1, n_lanes))
    sums, right = np.ones((height + 1, n_lanes)), np.ones((height + 1, n_lanes))
    # The depth that has each feature's present factor, and at each depth the one before.
    latest, earlier = np.zeros(width, dtype=np.uint64), np.zeros(height + 1, dtype=np.uint64)
    for root in roots:
        depth, nodes[0], visited[0] = 0, root, 0
        while feature[root] != LEAF:
            here, below = uint64(depth), uint64(depth + 1)
            node, side = nodes[here], visited[here]
            if side == 2:
                if depth == 0:
                    break
                depth -= 1
                here, below, value = uint64(depth), here, 0.0
                split, is_leaf = uint64(feature[nodes[here]]), False
            else:
                split, first = uint64(feature[node]), left[node]
                share = cover[first + 1] / (np.float64(cover[first]) + cover[first + 1])
                if side == 0:
                    cut, gap = threshold[node], 0.0 if gap_goes_left[node] else 1.0
                    for lane in range(n_lanes):
                        x, sums[here, lane] = values[split, lane], 0.0
                        known = gap if np.isnan(x) else np.float64(x > cut)
                        right[here, lane] = share if x == UNKNOWN_CODE else known
                    for lane in range(n_lanes if splits_by_set[split] else 0):
                        if values[split, lane] >= 0:
                            right[here, lane] = sets[int(cut + values[split, lane])]
                old = earlier[below] = latest[split]
                latest[split], visited[here] = below, side + 1
                b = zero[below] = zero[old] * (share if side else 1 - share)
                # One row of an array is read and another written, which would stop the compiler
                # from using vectors if a loop did both.
                for lane in range(n_lanes):
                    taken = right[here, lane] if side else 1 - right[here, lane]
                    sums[below, lane] = one[old, lane] * taken
                for lane in range(n_lanes):
                    one[below, lane] = sums[below, lane]
                    sums[below, lane] = products[here, lane] * inverse[old, lane]
                for lane in range(n_lanes):
                    factor = b + points[lane] * (one[below, lane] - b)
                    products[below, lane] = sums[below, lane] * factor
                    inverse[below, lane] = 1 / factor
                child, value = first + side, 0.0
                is_leaf = feature[child] == LEAF
                if not is_leaf:
                    depth += 1
                    nodes[below], visited[below] = child, 0
                    continue
                for entry in range(entry_starts[child], entry_starts[child + 1]):
                    value += entry_values[entry] * readout[entry_scores[entry]]

            # Back from a child: credit its feature, in place of that one's earlier factor.
            old = latest[split] = earlier[below]
            b, old_b = zero[below], zero[old]
            for lane in range(n_lanes):
                products[below, lane] = (
                    value * products[below, lane] if is_leaf else sums[below, lane]
                )
            for lane in range(n_lanes):
                gain = (one[below, lane] - b) * inverse[below, lane]
                gain -= (one[old, lane] - old_b) * inverse[old, lane]
                credits[split, lane] += products[below, lane] * gain
                sums[here, lane] += products[below, lane]
