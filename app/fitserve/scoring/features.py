"""From the reader's matrix to the numbers that a scorer takes.

Each category has a table with one entry for each level and a last one for a gap. Unseen levels,
and levels or gaps that the member's own training rows lacked, are unknown to it.
"""

from functools import cached_property

import numpy as np

from fitserve.scoring.arrays import Array, Part, kernel, reads, writes

REFERENCE = -1
UNKNOWN_SLOT = -2
UNKNOWN_CODE = -np.inf


class Scaled(Part):
    """A number as (x - centre) / scale, then a 0/1 column for its gaps if it had any."""

    fill: float
    centre: float
    scale: float
    marks_gaps: bool

    @property
    def width(self) -> int:
        return 1 + self.marks_gaps


class Indicators(Part):
    """A category as 0/1 columns. An unknown level gets each column's mean: a typical row."""

    slots: np.ndarray
    shares: np.ndarray

    @property
    def width(self) -> int:
        return len(self.shares)


class Design(Part):
    """Standardised numbers and indicators, for the linear, kernel and network scorers."""

    blocks: list[Scaled | Indicators]
    squash: bool = False
    """Whether numbers are held within 12 scales and pass through asinh, which tames long tails."""
    products: list[tuple[int, int]] = []
    """Further columns, each the product of two earlier ones: powers and interactions."""
    ramps: list[tuple[int, float, float]] = []
    """The last columns, each running from -0.5 to 0.5 as an earlier one goes between two values."""

    @cached_property
    def width(self) -> int:
        return sum(block.width for block in self.blocks) + len(self.products) + len(self.ramps)

    @cached_property
    def owners(self) -> list[int]:
        """The feature of each column before the products."""
        return [place for place, block in enumerate(self.blocks) for _ in range(block.width)]

    @cached_property
    def runs(self) -> tuple[Array, Array]:
        """The features that have any such column, and the first column of each."""
        return np.unique(self.owners, return_index=True)

    @cached_property
    def terms(self) -> list[tuple[int, ...]]:
        """For each column, those before the products that multiply to it: (2, 2, 5) is x^2:z."""
        terms: list[tuple[int, ...]] = [(column,) for column in range(len(self.owners))]
        for head, last in self.products:
            terms.append((*terms[head], last))
        return terms

    @cached_property
    def factors(self) -> list[list[tuple[int, int]]]:
        """For each column, its factors by feature: the plain column, and that of its power."""
        column_of = {term: column for column, term in enumerate(self.terms)}
        return [
            [(plain, column_of[(plain,) * term.count(plain)]) for plain in dict.fromkeys(term)]
            for term in self.terms
        ]

    def apply(self, X: Array) -> Array:
        Z = np.empty((len(X), self.width))
        _expand(X, *self._packed, self.squash, Z)
        return Z

    @cached_property
    def _packed(self) -> tuple[Array, ...]:
        layout = np.zeros((len(self.blocks), 4), dtype=np.int64)
        scaling = np.zeros((3, len(self.blocks)))
        slots: list[int] = []
        shares = np.zeros(self.width)
        start = 0
        for place, block in enumerate(self.blocks):
            layout[place, :2] = start, block.width
            if isinstance(block, Scaled):
                scaling[:, place] = block.fill, block.centre, block.scale
            else:
                layout[place, 2:] = len(slots), len(block.slots)
                slots.extend(block.slots.tolist())
                shares[start : start + block.width] = block.shares
            start += block.width
        products = np.array(self.products, dtype=np.int64).reshape(-1, 2)
        ramps = np.array([(at, low, 1 / (high - low)) for at, low, high in self.ramps]).reshape(
            -1, 3
        )
        return layout, scaling, np.array(slots, dtype=np.int64), shares, products, ramps


class Codes(Part):
    """One column for each feature, for trees: numbers as they are, and levels by a table."""

    fills: np.ndarray
    """By feature, what a gap in a number becomes; NaN where the trees learnt a way for gaps."""
    starts: np.ndarray
    """Feature j's table is `codes[starts[j]:starts[j + 1]]`, which is empty for a number."""
    codes: np.ndarray

    @property
    def width(self) -> int:
        return len(self.fills)

    def apply(self, X: Array) -> Array:
        Z = np.empty((len(X), len(self.fills)))
        _look_up(X, self.fills, self.starts, self.codes, Z)
        return Z


Features = Design | Codes


@kernel(
    reads("float64", 2),
    reads("int64", 2),
    reads("float64", 2),
    reads("int64"),
    reads("float64"),
    reads("int64", 2),
    reads("float64", 2),
    "boolean",
    writes("float64", 2),
)
def _expand(
    X: Array,
    layout: Array,
    scaling: Array,
    slots: Array,
    shares: Array,
    products: Array,
    ramps: Array,
    squash: bool,
    Z: Array,
) -> None:
    first = Z.shape[1] - len(products) - len(ramps)
    # Without categories or marks for gaps, each column stays in its place.
    is_plain = first == len(layout) and not len(slots)
    scaled = Z if is_plain else np.empty((1, len(layout)))
    for row in range(X.shape[0]):
        at = row if is_plain else 0
        for place in range(len(layout)):
            x = scaling[0, place] if np.isnan(X[row, place]) else X[row, place]
            scaled[at, place] = (x - scaling[1, place]) / scaling[2, place]
        for place in range(len(layout) if squash else 0):
            if layout[place, 3] == 0:
                # This is asinh, in a third of the library's time.
                z = min(abs(scaled[at, place]), 12.0)
                scaled[at, place] = np.copysign(np.log(z + np.sqrt(z * z + 1)), scaled[at, place])
        for column in range(0 if is_plain else first):
            Z[row, column] = 0.0
        for place in range(0 if is_plain else len(layout)):
            x = X[row, place]
            start, width = layout[place, 0], layout[place, 1]
            table, entries = layout[place, 2], layout[place, 3]
            if entries == 0:
                Z[row, start] = scaled[0, place]
                if width == 2:
                    Z[row, start + 1] = np.isnan(x)
                continue
            slot = UNKNOWN_SLOT
            if not x < 0:
                slot = slots[table + (entries - 1 if np.isnan(x) else int(x))]
            if slot >= 0:
                Z[row, start + slot] = 1.0
            elif slot == UNKNOWN_SLOT:
                for column in range(start, start + width):
                    Z[row, column] = shares[column]
        for term in range(len(products)):
            Z[row, first + term] = Z[row, products[term, 0]] * Z[row, products[term, 1]]
        for ramp in range(len(ramps)):
            rise = (Z[row, int(ramps[ramp, 0])] - ramps[ramp, 1]) * ramps[ramp, 2]
            Z[row, first + len(products) + ramp] = min(max(rise, 0.0), 1.0) - 0.5


@kernel(
    reads("float64", 2), reads("float64"), reads("int64"), reads("float64"), writes("float64", 2)
)
def _look_up(X: Array, fills: Array, starts: Array, codes: Array, Z: Array) -> None:
    for row in range(X.shape[0]):
        for place in range(len(fills)):
            Z[row, place] = fills[place] if np.isnan(X[row, place]) else X[row, place]
        for place in range(len(fills) if len(codes) else 0):
            x = X[row, place]
            if starts[place] == starts[place + 1]:
                continue
            if np.isnan(x):
                Z[row, place] = codes[starts[place + 1] - 1]
            else:
                Z[row, place] = UNKNOWN_CODE if x < 0 else codes[starts[place] + int(x)]
