"""Walks rows down trees to their leaves, without branches, and adds the leaves up.

A row becomes integer keys that order as its floats do, two for each feature: in one a gap is the
smallest, in the other the largest. A node takes 16 bytes: the key to test against, and in one
word its left child, which children are splits, whether it tests a set, and the key that it reads.
A leaf is its own left child, and no key passes its test.
"""

from typing import TYPE_CHECKING

import numpy as np
from numba import njit, uint64

from fitserve.scoring.arrays import Array, kernel, reads, writes
from fitserve.scoring.features import UNKNOWN_CODE

if TYPE_CHECKING:
    from fitserve.scoring.trees import Trees

_LARGEST = np.iinfo(np.int64).max
_SMALLEST = np.iinfo(np.int64).min
_SET_BIT, _CHILD_BITS = 31, 29
_KEY = 2**_CHILD_BITS - 1
# So many pairs of a row and a tree descend together, so that their memory reads overlap.
_PAIRS = 1024
# With no more nodes than this for each row, a walk would meet most of a tree's cache lines.
_NODES_FOR_A_ROW = 16
_MIXED = -1
_NO_MARKS = np.zeros((0, 0), dtype=np.uint8)


class Walk:
    def __init__(self, trees: "Trees") -> None:
        is_split = trees.feature >= 0
        feature = np.where(is_split, trees.feature, 0).astype(np.int64)
        by_set = trees.splits_by_set[feature] & is_split
        # Leading zeros serve the nodes that test no set, and put every offset above every code.
        padding = len(trees.sets) + 1
        tests = _order_key.py_func((trees.threshold + 0.0).view(np.int64))
        tests[by_set] = trees.threshold[by_set].astype(np.int64) + padding
        tests[~is_split] = _LARGEST
        left = np.where(is_split, trees.left, np.arange(len(feature))).astype(np.int64)
        children = is_split[left] + 2 * is_split[left + is_split]
        words = left << 32 | by_set.astype(np.int64) << _SET_BIT | children << _CHILD_BITS
        words |= 2 * feature + ~trees.gap_goes_left

        # Most trees add to one score alone, and a leaf's value is then a single look-up.
        values, score_of = np.zeros(len(feature)), np.zeros(len(trees.roots), dtype=np.int32)
        entries = trees.entry_starts, trees.entry_scores, trees.entry_values
        _find_scores(trees.roots, left, *entries, values, score_of)
        self._roots, self.score_of = trees.roots, score_of
        self._arrays = (
            np.column_stack([tests, words]).ravel(),
            np.concatenate([np.zeros(padding, dtype=np.uint8), trees.sets]),
            trees.roots,
            trees.splits_by_set,
            trees.cover,
            values if (score_of != _MIXED).any() else values[:0].copy(),
            score_of,
            *entries,
            trees.bias,
        )

    def from_roots(self, Z: Array, scores: Array) -> None:
        _score(Z, _NO_MARKS, self._roots, self._roots, *self._arrays, scores)

    def from_marks(
        self, Z: Array, marks: Array, starts: Array, exits: Array, scores: Array
    ) -> None:
        """Go on from where a `Sweep` left each row."""
        _score(Z, marks, starts, exits, *self._arrays, scores)


@kernel(
    reads("int32"),
    reads("int64"),
    reads("int32"),
    reads("int32"),
    reads("float64"),
    writes("float64"),
    writes("int32"),
)
def _find_scores(
    roots: Array,
    left: Array,
    entry_starts: Array,
    entry_scores: Array,
    entry_values: Array,
    values: Array,
    score_of: Array,
) -> None:
    tree_of = np.zeros(len(left), dtype=np.int32)
    has_entries = np.zeros(len(roots), dtype=np.bool_)
    for tree, root in enumerate(roots):
        tree_of[root] = tree
    for node in range(len(left)):
        tree = tree_of[node]
        if left[node] != node:
            tree_of[left[node]] = tree_of[left[node] + 1] = tree
        for entry in range(entry_starts[node], entry_starts[node + 1]):
            values[node] += entry_values[entry]
            is_same = not has_entries[tree] or score_of[tree] == entry_scores[entry]
            score_of[tree], has_entries[tree] = entry_scores[entry] if is_same else _MIXED, True


@njit(inline="always")
def _order_key(bits: Array) -> Array:
    return bits ^ (bits >> 63 & _LARGEST)


@njit(inline="always")
def _goes_right(test: int, word: int, key: int, sets: Array) -> int:
    mask = -(word >> _SET_BIT & 1)
    return (key > test) | sets[uint64((test & mask) + (key & mask))]


@njit(inline="always")
def _fill_keys(Z: Array, row: int, splits_by_set: Array, keys: Array, at: int) -> None:
    for place in range(Z.shape[1]):
        value = Z[row, place]
        # Adding zero turns -0.0, which has other bits, into 0.0.
        key = _order_key(np.float64(value + 0.0).view(np.int64))
        if splits_by_set[place]:
            key = int(value) if value >= 0 else 0
        keys[uint64(at + 2 * place)] = _SMALLEST if np.isnan(value) else key
        keys[uint64(at + 2 * place + 1)] = _LARGEST if np.isnan(value) else key


@njit
def _touch(array: Array) -> int:
    """Bring an array into the cache. In order, memory is many times as quick as at random."""
    count = 0
    for place in range(0, len(array), 64 // array.itemsize):
        count += array[uint64(place)] == 0
    return count


@njit(inline="always")
def _descend(nodes: Array, sets: Array, keys: Array, at: Array, pairs: Array, count: int) -> None:
    """Take the first pairs to their leaves. Each is its place in `at`, and its row's first key."""
    while count:
        kept = 0
        for index in range(count):
            pair = pairs[index]
            node = at[uint64(pair >> 32)]
            test, word = nodes[uint64(2 * node)], nodes[uint64(2 * node + 1)]
            key = keys[uint64((pair & 0xFFFFFFFF) + (word & _KEY))]
            side = _goes_right(test, word, key, sets) if len(sets) > 1 else key > test
            at[uint64(pair >> 32)] = (word >> 32) + side
            pairs[uint64(kept)] = pair
            kept += word >> (_CHILD_BITS + side) & 1
        count = kept


@kernel(
    reads("float64", 2),
    reads("uint8", 2),
    reads("int32"),
    reads("int32"),
    reads("int64"),
    reads("uint8"),
    reads("int32"),
    reads("boolean"),
    reads("float32"),
    reads("float64"),
    reads("int32"),
    reads("int32"),
    reads("int32"),
    reads("float64"),
    reads("float64"),
    writes("float64", 2),
)
def _score(
    Z: Array,
    marks: Array,
    starts: Array,
    exits: Array,
    nodes: Array,
    sets: Array,
    roots: Array,
    splits_by_set: Array,
    cover: Array,
    values: Array,
    score_of: Array,
    entry_starts: Array,
    entry_scores: Array,
    entry_values: Array,
    bias: Array,
    scores: Array,
) -> None:
    n_rows, stride = len(Z), 2 * Z.shape[1]
    group = 1 if len(marks) else min(len(roots), max(1, _PAIRS // max(1, n_rows)))
    work = np.empty(n_rows * (stride + 2 * group) + 1, dtype=np.int64)
    at, pairs, keys = work, work[group * n_rows :], work[2 * group * n_rows :]
    sums = np.empty((len(bias), n_rows))
    for score in range(len(bias)):
        for row in range(n_rows):
            sums[score, row] = bias[score]
    by_mark, has_keys = np.empty(256 if len(marks) else 0), False

    for first in range(0, len(roots), group):
        last = min(first + group, len(roots))
        if len(marks):
            start, is_whole = starts[first], score_of[first] != _MIXED
            for mark in range(starts[first + 1] - start):
                node = exits[start + mark]
                is_whole = is_whole and nodes[2 * node + 1] >> 32 == node
                by_mark[mark] = values[node] if is_whole else 0.0
            if is_whole:
                score = uint64(score_of[first])
                for row in range(n_rows):
                    sums[score, row] += by_mark[marks[uint64(first), row]]
                continue
            # A tree's nodes run from its root's children to those of the next root.
            low = nodes[2 * roots[first] + 1] >> 32
            high = nodes[2 * roots[last] + 1] >> 32 if last < len(roots) else len(nodes) // 2
            if high - low <= _NODES_FOR_A_ROW * n_rows:
                # The counts are stored only so that the compiler keeps the reads.
                work[-1] += _touch(nodes[2 * low : 2 * high])
                if score_of[first] != _MIXED:
                    work[-1] += _touch(values[low:high])
                else:
                    own = slice(entry_starts[low], entry_starts[high])
                    work[-1] += _touch(entry_starts[low:high]) + _touch(entry_scores[own])
                    work[-1] += _touch(entry_values[own])
            for row in range(n_rows):
                at[row] = exits[uint64(start + marks[uint64(first), row])]
                pairs[row] = row << 32 | row * stride
        else:
            for row in range(n_rows):
                for tree in range(last - first):
                    place = row * group + tree
                    at[uint64(place)] = roots[uint64(first + tree)]
                    pairs[uint64(row * (last - first) + tree)] = place << 32 | row * stride
        if not has_keys:
            has_keys = True
            for row in range(n_rows):
                _fill_keys(Z, row, splits_by_set, keys, row * stride)
        _descend(nodes, sets, keys, at, pairs, (last - first) * n_rows)

        if len(bias) == 1 and group > 1:
            # The sum stays in a register, which is all the difference for one row.
            for row in range(n_rows):
                total = sums[0, row]
                for place in range(row * group, row * group + last - first):
                    total += values[uint64(at[uint64(place)])]
                sums[0, row] = total
            continue
        for tree in range(first, last):
            score = score_of[uint64(tree)]
            for row in range(n_rows):
                node = at[uint64(row * group + tree - first)]
                if score != _MIXED:
                    sums[uint64(score), row] += values[uint64(node)]
                    continue
                for entry in range(entry_starts[uint64(node)], entry_starts[uint64(node + 1)]):
                    sums[uint64(entry_scores[uint64(entry)]), row] += entry_values[uint64(entry)]

    for row in range(n_rows):
        has_unknown = False
        for place in range(Z.shape[1]):
            has_unknown |= Z[row, place] == UNKNOWN_CODE
        for score in range(len(bias)):
            scores[row, score] = bias[score] if has_unknown else sums[score, row]
        if not has_unknown:
            continue
        # An unknown level goes both ways, so this row is walked again by itself.
        _fill_keys(Z, row, splits_by_set, keys, 0)
        pending = [(np.int64(root), 1.0) for root in roots]
        while pending:
            node, share = pending.pop()
            test, word = nodes[2 * node], nodes[2 * node + 1]
            left = word >> 32
            if left == node:
                for entry in range(entry_starts[node], entry_starts[node + 1]):
                    scores[row, entry_scores[entry]] += share * entry_values[entry]
            elif Z[row, (word & _KEY) >> 1] == UNKNOWN_CODE:
                part = np.float64(cover[left]) / (np.float64(cover[left]) + cover[left + 1])
                pending.append((left, share * part))
                pending.append((left + 1, share * (1 - part)))
            else:
                pending.append((left + _goes_right(test, word, keys[word & _KEY], sets), share))
