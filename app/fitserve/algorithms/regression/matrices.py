"""Design matrices, dense or sparse, and their weighted products."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from scipy import linalg, sparse

from fitserve.scoring.arrays import Array, kernel, reads, writes
from fitserve.scoring.features import REFERENCE, Design, Scaled

Matrix: TypeAlias = Array | sparse.csr_array

_BLOCK_NUMBERS = 2**16
# A column is aliased if the earlier ones leave less than this share of its squared length.
_ALIASED = 1e-11
_AS_IT_IS = Scaled(fill=-1.0, centre=0.0, scale=1.0, marks_gaps=False)


def blocks(n_rows: int, width: int) -> Iterator[slice]:
    """Yield runs of rows that fit in the processor's cache."""
    size = max(256, _BLOCK_NUMBERS // max(width, 1))
    return (slice(start, start + size) for start in range(0, n_rows, size))


def dense(X: Matrix) -> Array:
    return X if isinstance(X, np.ndarray) else X.toarray()


def design_matrix(design: Design, X: Array, *, intercept: bool) -> Matrix:
    """Return the encoded rows after a column of ones; sparse, if large and mostly indicators."""
    width = design.width + intercept
    if width > 3 * len(design.blocks) and len(X) * width > 200_000:
        if not design.products:
            return _sparse_matrix(design, X, intercept)
        parts = (
            np.insert(design.apply(X[rows]), [0] * intercept, 1, axis=1)
            for rows in blocks(len(X), width)
        )
        return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    matrix = np.empty((len(X), width))
    for rows in blocks(len(X), width):
        matrix[rows, :intercept] = 1
        matrix[rows, intercept:] = design.apply(X[rows])
    return matrix


def gram(X: Matrix, weight: Array) -> Array:
    """Return X' diag(weight) X, for weights from 0 up."""
    product = np.zeros((X.shape[1], X.shape[1]))
    if isinstance(X, np.ndarray):
        for rows in blocks(*X.shape):
            scaled = X[rows] * np.sqrt(weight[rows])[:, None]
            product += scaled.T @ scaled
        return product
    starts, columns = X.indptr.astype(np.int64), X.indices.astype(np.int32, copy=False)
    _sparse_gram(starts, columns, X.data, np.ascontiguousarray(weight), product)
    return product + product.T - np.diag(product.diagonal())


def independent_columns(product: Array) -> Array:
    """Given X'WX, return the columns that are not combinations of earlier ones."""
    lengths = product.diagonal()
    try:
        if (linalg.cholesky(product).diagonal() ** 2 > _ALIASED * lengths).all():
            return np.arange(len(product))
    except linalg.LinAlgError:
        pass
    factor = np.zeros_like(product)
    for column in range(len(product)):
        rest = product[column, column:] - factor[:column, column] @ factor[:column, column:]
        if rest[0] > _ALIASED * lengths[column]:
            factor[column, column:] = rest / np.sqrt(rest[0])
    return np.flatnonzero(factor.diagonal())


def _sparse_matrix(design: Design, X: Array, intercept: bool) -> sparse.csr_array:
    """Build the matrix from a design in which each category is one column, holding its slot.

    The rows must be those that taught the design, so that none has an unknown level.
    """
    narrow = Design([block if isinstance(block, Scaled) else _AS_IT_IS for block in design.blocks])
    firsts: list[int] = []
    tables, slots = [], [REFERENCE]
    start = int(intercept)
    for block in design.blocks:
        if isinstance(block, Scaled):
            firsts += range(start, start + block.width)
            tables += [0] * block.width
        else:
            # A gap reads as -1, and so its slot goes just before the table.
            slots += [block.slots[-1], *block.slots[:-1]]
            firsts.append(start)
            tables.append(len(slots) - len(block.slots) + 1)
        start += block.width
    size = len(X) * (len(firsts) + intercept)
    index_type = np.int32 if size < 2**31 else np.int64
    starts, columns, values = (
        np.zeros(len(X) + 1, np.int64),
        np.empty(size, np.int32),
        np.empty(size),
    )
    layout = np.array(firsts), np.array(tables), np.array(slots)
    for rows in blocks(len(X), narrow.width):
        _append_rows(
            narrow.apply(X[rows]), *layout, intercept, starts[rows.start :], columns, values
        )
    stored = values[: starts[-1]], columns[: starts[-1]], starts.astype(index_type)
    return sparse.csr_array(stored, shape=(len(X), start))


@kernel(
    reads("float64", 2),
    *[reads("int64")] * 3,
    "boolean",
    writes("int64"),
    writes("int32"),
    writes("float64"),
)
def _append_rows(
    Z: Array,
    firsts: Array,
    tables: Array,
    slots: Array,
    intercept: bool,
    starts: Array,
    columns: Array,
    values: Array,
) -> None:
    at = starts[0]
    for row in range(Z.shape[0]):
        columns[at], values[at] = 0, 1.0
        at += intercept
        for place in range(Z.shape[1]):
            slot, value = 0, Z[row, place]
            if tables[place]:
                slot, value = slots[tables[place] + int(value)], 1.0
            columns[at], values[at] = firsts[place] + slot, value
            at += slot >= 0
        starts[row + 1] = at


@kernel(reads("int64"), reads("int32"), reads("float64"), reads("float64"), writes("float64", 2))
def _sparse_gram(starts: Array, columns: Array, values: Array, weight: Array, half: Array) -> None:
    for row in range(len(weight)):
        end = np.uint64(starts[row + 1])
        for one in range(np.uint64(starts[row]), end):
            scaled, line = weight[row] * values[one], half[np.uint64(columns[one])]
            for other in range(one, end):
                line[np.uint64(columns[other])] += scaled * values[other]
