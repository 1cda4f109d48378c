"""Histograms of a version's inputs and predictions, which drift is measured on.

A *signal* is an input, a target's number, the probability of the positive class, or the most
probable of many classes. Each has one row of cells. A number falls between edges. A level falls in
the cell of its index, wrapping around, and a text in that of its word with the highest hash: so no
cell is chosen by the counts that are then compared.
"""

from collections.abc import Sequence

import numpy as np
from numba import uint64

from fitserve.scoring.arrays import Array, Part, kernel, reads, writes
from fitserve.scoring.columns import Category, Column, Word, spans

EDGES, BUCKETS = 15, 64
UNSEEN_CELL, GAP_CELL, CELLS = BUCKETS, BUCKETS + 1, BUCKETS + 2
NUMBER, LEVEL, WORDS, CLASS = range(4)


class Profile(Part):
    edges: np.ndarray
    """(n_signals, EDGES), ascending. A number's cell is the count of edges below it."""
    expected: np.ndarray
    """(n_references, CELLS): training rows in each cell, scaled to how many were independent."""
    owners: np.ndarray
    """Each reference's signal. Where training leaves room for doubt, a signal has several."""


def margin_for(marks: Array) -> float:
    """Return how far an edge lies from the value that it marks, so that rounding crosses none."""
    rounding = 1e-6 * np.abs(marks).max() or 1e-9
    return min(rounding, 1e-3 * np.ptp(marks)) or rounding


class Signals:
    def __init__(self, columns: Sequence[Column], n_classes: int, n_targets: int) -> None:
        kinds: dict[type, int] = {Category: LEVEL, Word: WORDS}
        inputs = [
            (kinds.get(type(columns[span.start]), NUMBER), span.start, span.stop)
            for span in spans(columns).values()
        ]
        outputs = [(NUMBER, place, 0) for place in ([1] if n_classes else range(n_targets))]
        self.n_inputs = len(inputs)
        self.layout = np.array(inputs + ([(CLASS, 0, 0)] if n_classes > 2 else outputs))
        """By signal: its kind, and where its columns start and stop."""

    def new_counts(self) -> Array:
        return np.zeros((len(self.layout), CELLS), dtype=np.int64)

    def count(self, X: Array, outputs: Array, edges: Array, counts: Array) -> None:
        """Add rows. Of many classes, `outputs` may have each row's index for its probabilities."""
        _count(X, outputs, self.layout, self.n_inputs, edges, counts)


@kernel(
    reads("float64", 2),
    reads("float64", 2),
    reads("int64", 2),
    "int64",
    reads("float64", 2),
    writes("int64", 2),
)
def _count(
    X: Array, outputs: Array, layout: Array, n_inputs: int, edges: Array, counts: Array
) -> None:
    # A block of rows stays in the cache while each signal passes over it.
    for first in range(0, max(len(X), len(outputs)), 128):
        for signal in range(uint64(len(layout))):
            values = X if signal < n_inputs else outputs
            kind, place = layout[signal, 0], uint64(layout[signal, 1])
            for row in range(uint64(first), uint64(min(first + 128, len(values)))):
                x = values[row, place]
                if kind == NUMBER:
                    cell = 8 * (x > edges[signal, 7])
                    cell += 4 * (x > edges[signal, uint64(cell + 3)])
                    cell += 2 * (x > edges[signal, uint64(cell + 1)])
                    cell += x > edges[signal, uint64(cell)]
                else:
                    if kind == CLASS and values.shape[1] > 1:
                        x = values[row].argmax()
                    for other in range(layout[signal, 1] + 1, layout[signal, 2]):
                        x = max(x, values[row, other])
                    empty = GAP_CELL if kind == WORDS else UNSEEN_CELL
                    cell = int(x) & (BUCKETS - 1) if x >= 0 else empty
                counts[signal, uint64(GAP_CELL if np.isnan(x) else cell)] += 1
