"""The tree scorer: exact in float64, with gaps, sets of levels and sparse vector leaves."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fitserve.scoring.arrays import Array, Part, reads
from fitserve.scoring.tree_sweep import Sweep
from fitserve.scoring.tree_walk import Walk

LEAF = -1
_FEWEST_SWEPT_ROWS = 56
_BLOCK_ROWS = 1024
# Of a block's marks, or of its rows.
_BLOCK_BYTES = 2**21
_TYPES = {
    "feature": "int32",
    "threshold": "float64",
    "left": "int32",
    "gap_goes_left": "boolean",
    "cover": "float32",
    "splits_by_set": "boolean",
    "sets": "uint8",
    "entry_starts": "int32",
    "entry_scores": "int32",
    "entry_values": "float64",
}
TREE_ARRAYS = tuple(map(reads, _TYPES.values()))
"""The types of `Trees.arrays`, for a kernel that takes them."""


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
        # Small trees are swept whole, and deep ones are mostly walked.
        return min(len(self.feature) // 4, 150 * len(self.roots))

    @property
    def arrays(self) -> tuple[Array, ...]:
        return tuple(getattr(self, name) for name in _TYPES)

    @cached_property
    def depth(self) -> int:
        """The most splits on any path."""
        return sum(1 for _ in self.levels()) - 1

    def levels(self) -> Iterator[Array]:
        """Yield the nodes at each depth, from the roots down."""
        level = self.roots
        while len(level):
            yield level
            left = self.left[level[self.feature[level] != LEAF]]
            level = np.concatenate([left, left + 1])

    @property
    def score_of(self) -> Array:
        """By tree, the one score that it adds to, or -1 if it adds to several."""
        return self._walk.score_of

    def score(self, Z: Array) -> Array:
        """Each row meets the trees in order, and so has the same sum alone as in a batch."""
        scores = np.empty((len(Z), len(self.bias)))
        if len(Z) < _FEWEST_SWEPT_ROWS:
            self._walk.from_roots(Z, scores)
            return scores
        fitting = _BLOCK_BYTES // max(len(self.roots), 8 * Z.shape[1])
        size = _BLOCK_ROWS if fitting >= _BLOCK_ROWS else _BLOCK_ROWS // 4
        for start in range(0, len(Z), size):
            rows = slice(start, start + size)
            sweep = self._sweep
            self._walk.from_marks(
                Z[rows], sweep.apply(Z[rows]), sweep.starts, sweep.exits, scores[rows]
            )
        return scores

    @cached_property
    def _walk(self) -> Walk:
        return Walk(self)

    @cached_property
    def _sweep(self) -> Sweep:
        return Sweep(self)
