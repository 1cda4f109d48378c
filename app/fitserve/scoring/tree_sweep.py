"""Takes many rows through the busy tops of trees at once, with vector instructions.

Each row has a one-byte mark in each tree, which says where it has got to. A split is an order to
all rows: those with mark `source` whose byte in some *plane* passes a test take mark `target`,
and the rest keep theirs as the left child's. A plane is one byte for each row, made from one
feature: a number's rank among up to 255 thresholds, or a bit for each of eight levels. Ranks
compare as the numbers do, so nothing is rounded.
"""

from typing import TYPE_CHECKING

import numpy as np
from numba import uint8, uint64

from fitserve.scoring.arrays import Array, kernel, reads, writes

if TYPE_CHECKING:
    from fitserve.scoring.trees import Trees

_BYTE = 255
# An order costs a row about this share of what a step of the walk does.
_LEAST_SHARE = 1 / 64
_SMALL_TREE = 63
_MOST_LEVELS = 64
# What a plane holds: ranks with a gap below or above them all, or levels.
_GAP_LOW, _GAP_HIGH, _LEVELS = range(3)
_LANES = 256


class Sweep:
    def __init__(self, trees: "Trees") -> None:
        is_split = trees.feature >= 0
        by_set = is_split & trees.splits_by_set[trees.feature]
        offsets = np.unique(trees.threshold[by_set]).astype(np.int64)
        sizes = np.zeros(len(is_split), dtype=np.int64)
        set_of = np.searchsorted(offsets, trees.threshold[by_set])
        sizes[by_set] = np.diff(offsets, append=len(trees.sets))[set_of]

        found = np.zeros((len(is_split), 3), dtype=np.int32)
        self.starts = np.zeros(len(trees.roots) + 1, dtype=np.int32)
        can_sweep = is_split & (sizes <= _MOST_LEVELS)
        _mark(trees.roots, trees.left, trees.cover, can_sweep, self.starts, found)
        exits, nodes, sources = found[: self.starts[-1]].T
        self.exits = exits.copy()
        """A row with mark m in tree t is at node `exits[starts[t] + m]`."""

        # Every mark but a tree's first is the target of one split.
        marks = np.flatnonzero(nodes >= 0)
        tests, self._bounds, self._thresholds = _tests(trees, nodes[marks], sizes[nodes[marks]])
        marks = marks[tests[:, 0]]
        tree = np.searchsorted(self.starts, marks, side="right") - 1
        self._planes, plane = np.unique(tests[:, 1:4], axis=0, return_inverse=True)
        orders = [tree, plane, sources[marks], marks - self.starts[tree], *tests[:, 4:].T]
        self._orders = np.column_stack(orders).astype(np.int32)

    def apply(self, Z: Array) -> Array:
        """Return the marks, as (n_trees, at least n_rows)."""
        padded = -(-len(Z) // _LANES) * _LANES
        planes = np.zeros((len(self._planes), padded), dtype=np.uint8)
        _fill_planes(Z, self._planes, self._bounds, self._thresholds, planes)
        marks = np.zeros((len(self.starts) - 1, padded), dtype=np.uint8)
        _follow_orders(self._orders, planes, marks)
        return marks


def _tests(trees: "Trees", nodes: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """Return the splits' tests in order, and each feature's run of sorted thresholds.

    A test is the split's place in `nodes`; its plane's feature, kind and number; and the `mask`
    and `level` for which a row goes right if `byte & mask > level`.
    """
    feature, threshold = trees.feature[nodes], trees.threshold[nodes]
    goes_right = ~trees.gap_goes_left[nodes]
    tests, runs = [np.zeros((0, 6), dtype=np.int64)], [np.zeros(0)]
    counts = np.zeros(len(trees.splits_by_set) + 1, dtype=np.int64)
    for place in np.unique(feature).tolist():
        own = np.flatnonzero(feature == place)
        fields: tuple[Array | int, ...]
        if trees.splits_by_set[place]:
            codes = np.arange(_MOST_LEVELS)
            held = trees.sets.take(threshold[own, None].astype(np.int64) + codes, mode="clip")
            masks = np.packbits(held & (codes < sizes[own, None]), axis=1, bitorder="little")
            at, number = masks.nonzero()
            fields = own[at], place, _LEVELS, number, masks[at, number], 0
        else:
            run, rank = np.unique(threshold[own], return_inverse=True)
            runs.append(run)
            counts[place + 1] = len(run)
            kind = np.where(goes_right[own], _GAP_HIGH, _GAP_LOW)
            fields = own, place, kind, rank // _BYTE, _BYTE, rank % _BYTE
        tests.append(np.column_stack(np.broadcast_arrays(*fields)))
    joined = np.concatenate(tests)
    return joined[joined[:, 0].argsort()], counts.cumsum(), np.concatenate(runs)


@kernel(
    reads("int32"),
    reads("int32"),
    reads("float32"),
    reads("boolean"),
    writes("int32"),
    writes("int32", 2),
)
def _mark(
    roots: Array, left: Array, cover: Array, can_sweep: Array, starts: Array, found: Array
) -> None:
    """Find, for each mark, its last node, the split that gives it, and that split's source."""
    for tree, root in enumerate(roots):
        first = starts[tree]
        found[first, 0], found[first, 1] = root, -1
        count = 1
        # A small tree is swept whole, which spares its rows the walk.
        for least in (_LEAST_SHARE * cover[root], 0.0):
            before = 0
            while before < count and (least or count <= _SMALL_TREE):
                before = count
                for mark in range(before):
                    node = found[first + mark, 0]
                    if can_sweep[node] and cover[node] >= least and count <= _BYTE:
                        found[first + mark, 0] = left[node]
                        found[first + count] = left[node] + 1, np.int64(node), mark
                        count += 1
        starts[tree + 1] = first + count


@kernel(
    reads("float64", 2), reads("int64", 2), reads("int64"), reads("float64"), writes("uint8", 2)
)
def _fill_planes(Z: Array, kinds: Array, bounds: Array, thresholds: Array, planes: Array) -> None:
    n_rows = len(Z)
    values, ranks = np.empty(n_rows), np.empty(n_rows, dtype=np.int64)
    for index in range(len(kinds)):
        place, kind, number, plane = (
            kinds[index, 0],
            kinds[index, 1],
            kinds[index, 2],
            planes[index],
        )
        if index == 0 or place != kinds[index - 1, 0]:
            for row in range(n_rows):
                values[row] = Z[row, place]
                ranks[row] = 0
            # A binary search, of all rows in step so that their memory reads overlap.
            run = thresholds[bounds[place] : bounds[place + 1]]
            size = len(run)
            while size:
                half = max(1, size // 2)
                for row in range(n_rows):
                    ranks[row] += half * (values[row] > run[uint64(ranks[row] + half - 1)])
                size -= half
        if kind == _LEVELS:
            for row in range(n_rows):
                bit = int(values[row]) if values[row] >= 0 else 0
                plane[row] = (bit >> 3 == number) << (bit & 7)
        else:
            gap = _BYTE if kind == _GAP_HIGH else 0
            for row in range(n_rows):
                rank = min(max(ranks[row] - _BYTE * number, 0), _BYTE)
                plane[row] = gap if np.isnan(values[row]) else rank


@kernel(reads("int32", 2), reads("uint8", 2), writes("uint8", 2))
def _follow_orders(orders: Array, planes: Array, marks: Array) -> None:
    for at in range(len(orders)):
        tree, plane = uint64(orders[at, 0]), uint64(orders[at, 1])
        source, target = uint8(orders[at, 2]), uint8(orders[at, 3])
        mask, level = uint8(orders[at, 4]), uint8(orders[at, 5])
        for row in range(marks.shape[1]):
            mark = marks[tree, row]
            goes_right = (mark == source) & (uint8(planes[plane, row] & mask) > level)
            # A target is above its source. Written as a choice, this would be a masked store.
            marks[tree, row] = max(mark, uint8(target * goes_right))
