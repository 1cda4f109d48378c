"""The tree scorer: exact in float64, with gaps, sets of levels and sparse vector leaves."""

from functools import cached_property

import numpy as np
from numba import njit, uint64

from fitserve.scoring.arrays import Array, Part, kernel, reads, writes
from fitserve.scoring.features import UNKNOWN_CODE

LEAF = -1
_LANES = 16
_BLOCK_KEYS = 65_536
_LARGEST = np.iinfo(np.int64).max
_SMALLEST = np.iinfo(np.int64).min


class Trees(Part):
    """A sum of trees, with the nodes of all in one set of arrays.

    A row goes left if its value is at most the threshold. At a feature that splits by sets, it
    goes right if `sets[threshold + code]` is 1. An unknown level goes both ways, in proportion
    to the training rows that went each way, and so is scored as a typical row.
    """

    roots: np.ndarray
    feature: np.ndarray
    """`LEAF` at a leaf."""
    threshold: np.ndarray
    left: np.ndarray
    """The left child. The right one follows it, and both come after their parent."""
    gap_goes_left: np.ndarray
    cover: np.ndarray
    """The training weight that reached the node."""
    splits_by_set: np.ndarray
    """By feature."""
    sets: np.ndarray
    entry_starts: np.ndarray
    """Node i adds `entry_values` to `entry_scores`, from `entry_starts[i]` to the next start."""
    entry_scores: np.ndarray
    entry_values: np.ndarray
    bias: np.ndarray

    @property
    def width(self) -> int:
        return len(self.bias)

    @property
    def cost(self) -> int:
        return 200 * len(self.roots)

    @cached_property
    def depth(self) -> int:
        """The most splits on any path."""
        level, depth = self.roots, 0
        while len(left := self.left[level[self.feature[level] != LEAF]]):
            level, depth = np.concatenate([left, left + 1]), depth + 1
        return depth

    def score(self, Z: Array) -> Array:
        scores = np.empty((len(Z), len(self.bias)))
        _score(Z, *self._packed, scores)
        return scores

    @cached_property
    def _packed(self) -> tuple[Array, ...]:
        """Lay each node out in 16 bytes, so that a step takes no branch.

        A row becomes integer keys that order as its floats do, two for each feature: in one a
        gap is the smallest, in the other the largest. A node holds the key to test against, and
        in one word its left child, whether it tests a set, and the key that it reads. A leaf is
        its own left child, and no key passes its test.
        """
        is_leaf = self.feature == LEAF
        feature = np.where(is_leaf, 0, self.feature).astype(np.int64)
        by_set = self.splits_by_set[feature] & ~is_leaf
        # Leading zeros serve the nodes that test no set, and put every offset above every code.
        padding = len(self.sets) + 1
        tests = _order_key.py_func((self.threshold + 0.0).view(np.int64))
        tests[by_set] = self.threshold[by_set].astype(np.int64) + padding
        tests[is_leaf] = _LARGEST
        left = np.where(is_leaf, np.arange(len(feature)), self.left).astype(np.int64)
        words = left << 32 | by_set.astype(np.int64) << 31 | 2 * feature + ~self.gap_goes_left
        return (
            np.column_stack([tests, words]).ravel(),
            np.concatenate([np.zeros(padding, dtype=np.uint8), self.sets]),
            self.roots,
            self.splits_by_set,
            self.cover,
            self.entry_starts,
            self.entry_scores,
            self.entry_values,
            self.bias,
        )


@njit(inline="always")
def _order_key(bits: Array) -> Array:
    return bits ^ (bits >> 63 & _LARGEST)


@njit(inline="always")
def _step(nodes: Array, sets: Array, keys: Array, node: int, first_key: int) -> int:
    test, word = nodes[uint64(2 * node)], nodes[uint64(2 * node + 1)]
    key = keys[uint64(first_key + (word & 0x7FFFFFFF))]
    mask = -(word >> 31 & 1)
    in_set = sets[uint64((test & mask) + (key & mask))]
    return (word >> 32) + ((key > test) | in_set)


@njit(inline="always")
def _fill_keys(values: Array, splits_by_set: Array, keys: Array) -> bool:
    """Write one row's keys, and return whether it has an unknown level."""
    has_unknown = False
    for place in range(len(values)):
        value = values[place]
        if np.isnan(value):
            keys[2 * place], keys[2 * place + 1] = _SMALLEST, _LARGEST
            continue
        if value == UNKNOWN_CODE:
            has_unknown, key = True, 0
        elif splits_by_set[place]:
            key = int(value)
        else:
            # Adding zero turns -0.0, which has other bits, into 0.0.
            key = _order_key(np.float64(value + 0.0).view(np.int64))
        keys[2 * place] = keys[2 * place + 1] = key
    return has_unknown


@kernel(
    reads("float64", 2),
    reads("int64"),
    reads("uint8"),
    reads("int32"),
    reads("boolean"),
    reads("float32"),
    reads("int32"),
    reads("int32"),
    reads("float64"),
    reads("float64"),
    writes("float64", 2),
)
def _score(
    Z: Array,
    nodes: Array,
    sets: Array,
    roots: Array,
    splits_by_set: Array,
    cover: Array,
    entry_starts: Array,
    entry_scores: Array,
    entry_values: Array,
    bias: Array,
    scores: Array,
) -> None:
    n_rows, stride = len(Z), 2 * Z.shape[1]
    block = min(n_rows, max(_LANES, _BLOCK_KEYS // stride))
    keys = np.empty(block * stride, dtype=np.int64)
    rows = np.empty(block, dtype=np.int64)
    lanes = np.zeros((3, _LANES), dtype=np.int64)
    at, first_key, row_of = lanes[0], lanes[1], lanes[2]
    next_row = 0
    while next_row < n_rows:
        held = 0
        while next_row < n_rows and held < block:
            row, next_row = next_row, next_row + 1
            for score in range(len(bias)):
                scores[row, score] = bias[score]
            if not _fill_keys(Z[row], splits_by_set, keys[held * stride :]):
                rows[held] = row
                held += 1
                continue
            pending = [(np.int64(root), 1.0) for root in roots]
            while pending:
                node, share = pending.pop()
                word = nodes[2 * node + 1]
                left = word >> 32
                if left == node:
                    for entry in range(entry_starts[node], entry_starts[node + 1]):
                        scores[row, entry_scores[entry]] += share * entry_values[entry]
                elif Z[row, (word & 0x7FFFFFFF) >> 1] == UNKNOWN_CODE:
                    part = np.float64(cover[left]) / (np.float64(cover[left]) + cover[left + 1])
                    pending.append((left, share * part))
                    pending.append((left + 1, share * (1 - part)))
                else:
                    pending.append((_step(nodes, sets, keys, node, held * stride), share))

        # Many (row, tree) pairs descend together, so that their memory reads overlap. Each row
        # meets the trees in order, and so has the same sum alone as in a batch.
        tree, place = 0, 0
        while held and tree < len(roots):
            used = 0
            while used < _LANES and tree < len(roots):
                at[used], first_key[used], row_of[used] = roots[tree], place * stride, rows[place]
                used, place = used + 1, place + 1
                if place == held:
                    tree, place = tree + 1, 0
            moved = 1
            while moved:
                moved = 0
                for lane in range(used):
                    node = _step(nodes, sets, keys, at[lane], first_key[lane])
                    moved |= node ^ at[lane]
                    at[lane] = node
            for lane in range(used):
                node, row = at[lane], row_of[lane]
                for entry in range(entry_starts[uint64(node)], entry_starts[uint64(node + 1)]):
                    score = entry_scores[uint64(entry)]
                    scores[uint64(row), uint64(score)] += entry_values[uint64(entry)]
