"""Exact Shapley values of trees, with absent features following the training rows (TreeSHAP).

A leaf's weight is a product with one factor for each feature on its path: `one` if the feature
is present and `zero` if not. A feature's Shapley value is the integral over t in [0, 1] of that
product's derivative, with each factor at `zero + t * (one - zero)`. The integrand is a
polynomial, so Gauss-Legendre points give it exactly, in one walk of each tree.
"""

from functools import lru_cache

import numpy as np

from fitserve.scoring.arrays import Array, kernel, reads, writes
from fitserve.scoring.features import UNKNOWN_CODE
from fitserve.scoring.trees import LEAF, Trees


@lru_cache
def quadrature(degree: int) -> tuple[Array, Array]:
    """Return points in (0, 1), and weights, that integrate polynomials of this degree exactly."""
    points, weights = np.polynomial.legendre.leggauss(degree // 2 + 1)
    return (points + 1) / 2, weights / 2


def tree_shap(trees: Trees, Z: Array, readouts: Array) -> Array:
    """Return (n_rows, n_features) contributions to each row's scores times its readout."""
    contributions = np.zeros(Z.shape)
    _walk(
        Z,
        np.ascontiguousarray(readouts),
        *quadrature(min(trees.depth, Z.shape[1]) - 1 if trees.depth else 0),
        trees.depth,
        trees.roots,
        trees.feature,
        trees.threshold,
        trees.left,
        trees.gap_goes_left,
        trees.cover,
        trees.splits_by_set,
        trees.sets,
        trees.entry_starts,
        trees.entry_scores,
        trees.entry_values,
        contributions,
    )
    return contributions


@kernel(
    reads("float64", 2),
    reads("float64", 2),
    reads("float64"),
    reads("float64"),
    "int64",
    reads("int32"),
    reads("int32"),
    reads("float64"),
    reads("int32"),
    reads("boolean"),
    reads("float32"),
    reads("boolean"),
    reads("uint8"),
    reads("int32"),
    reads("int32"),
    reads("float64"),
    writes("float64", 2),
)
def _walk(
    Z: Array,
    readouts: Array,
    points: Array,
    weights: Array,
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
    contributions: Array,
) -> None:
    # By feature, its factor on the present path; by depth, the walk's own stack.
    one, zero = np.ones(Z.shape[1]), np.ones(Z.shape[1])
    nodes, visited = np.zeros(height + 1, dtype=np.int64), np.zeros(height + 1, dtype=np.int64)
    last_one, last_zero = np.ones(height + 1), np.ones(height + 1)
    products, sums = np.ones((height + 1, len(points))), np.ones((height + 1, len(points)))
    for row in range(len(Z)):
        for root in roots:
            depth, nodes[0], visited[0] = 0, root, 0
            while depth >= 0:
                node = nodes[depth]
                split = feature[node]
                if visited[depth] == 0:
                    value = 0.0
                    for entry in range(entry_starts[node], entry_starts[node + 1]):
                        value += entry_values[entry] * readouts[row, entry_scores[entry]]
                    for q in range(len(points)):
                        sums[depth, q] = value * products[depth, q]
                else:
                    # Back from a child: credit its feature, in place of that one's earlier factor.
                    a, b, old_a, old_b = one[split], zero[split], last_one[depth], last_zero[depth]
                    credit = 0.0
                    for q in range(len(points)):
                        new = (a - b) / (b + points[q] * (a - b))
                        old = (old_a - old_b) / (old_b + points[q] * (old_a - old_b))
                        credit += weights[q] * sums[depth + 1, q] * (new - old)
                        sums[depth, q] += sums[depth + 1, q]
                    contributions[row, split] += credit
                    one[split], zero[split] = old_a, old_b
                if split == LEAF or visited[depth] == 2:
                    depth -= 1
                    continue

                side, x, first = visited[depth], Z[row, split], left[node]
                share = cover[first + side] / (np.float64(cover[first]) + cover[first + 1])
                if x == UNKNOWN_CODE:
                    taken = share
                elif np.isnan(x):
                    taken = gap_goes_left[node] != side
                elif splits_by_set[split]:
                    taken = sets[int(threshold[node] + x)] == side
                else:
                    taken = (x > threshold[node]) == side
                old_a, old_b = one[split], zero[split]
                a, b = old_a * taken, old_b * share
                for q in range(len(points)):
                    ratio = (b + points[q] * (a - b)) / (old_b + points[q] * (old_a - old_b))
                    products[depth + 1, q] = products[depth, q] * ratio
                last_one[depth], last_zero[depth], one[split], zero[split] = old_a, old_b, a, b
                visited[depth] += 1
                depth += 1
                nodes[depth], visited[depth] = first + side, 0
