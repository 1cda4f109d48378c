"""A linear score straight from the reader's matrix, with the design folded into the weights.

A row then costs one term for each feature, however many levels the categories have.
"""

import numpy as np

from fitserve.scoring.arrays import Array, kernel, reads, writes
from fitserve.scoring.dense import Linear
from fitserve.scoring.features import REFERENCE, UNKNOWN_SLOT, Design, Scaled


class Folded:
    def __init__(self, design: Design, scorer: Linear) -> None:
        # By feature: a number's centre and slope, and what a gap adds.
        self._lines = np.zeros((3, len(design.blocks)))
        # By category: its place, and where its first level is in `effects`. Unseen ones precede it.
        tables: list[tuple[int, int]] = []
        effects: list[float] = []
        start = 0
        for place, block in enumerate(design.blocks):
            weights, start = scorer.weights[start : start + block.width, 0], start + block.width
            if isinstance(block, Scaled):
                slope = weights[0] / block.scale
                gap = (block.fill - block.centre) * slope + weights[1:].sum()
                self._lines[:, place] = block.centre, slope, gap
                continue
            by_slot = np.append(weights, [0.0, 0.0])
            by_slot[[REFERENCE, UNKNOWN_SLOT]] = 0.0, block.shares @ weights
            tables.append((place, len(effects) + 1))
            effects += by_slot[[UNKNOWN_SLOT, *block.slots[:-1]]].tolist()
            self._lines[2, place] = by_slot[block.slots[-1]]
        self._tables = np.array(tables, dtype=np.int64).reshape(-1, 2)
        self._effects, self._bias = np.array(effects, dtype=np.float64), float(scorer.bias[0])

    def score(self, X: Array) -> Array:
        scores = np.empty((len(X), 1))
        _score(X, self._lines, self._tables, self._effects, self._bias, scores)
        return scores


@kernel(
    reads("float64", 2),
    reads("float64", 2),
    reads("int64", 2),
    reads("float64"),
    "float64",
    writes("float64", 2),
    fastmath={"reassoc"},
)
def _score(
    X: Array, lines: Array, tables: Array, effects: Array, bias: float, scores: Array
) -> None:
    for row in range(len(X)):
        total = bias
        for place in range(lines.shape[1]):
            x = X[row, place]
            term, gap = (x - lines[0, place]) * lines[1, place], lines[2, place]
            total += gap if np.isnan(x) else term
        for at in range(len(tables)):
            x = X[row, tables[at, 0]]
            if not np.isnan(x):
                total += effects[tables[at, 1] + int(x)]
        scores[row, 0] = total
