"""Reads rows of raw values into a matrix, and notices what training never saw."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain, cycle
from operator import call, itemgetter
from typing import Any, NoReturn

import numpy as np

from fitserve.errors import InvalidRows, quote, quote_all
from fitserve.scoring.arrays import Array, kernel, reads, writes
from fitserve.scoring.columns import Category, Column, Number

_NUMERIC = {float, int, type(None)}


class Reader:
    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        self.names = [column.name for column in columns]
        self._reads = [column.read for column in columns]
        self._pick = _picker(self.names)
        self._is_numeric = all(isinstance(column, Number) for column in columns)
        self._usual = np.array([_usual_range(column) for column in columns])

    def flatten(self, rows: Sequence[Any], header: Sequence[str] | None = None) -> list[Any]:
        """Return the raw values of records or lists, row after row, in the columns' order."""
        if isinstance(rows[0], dict):
            try:
                return list(chain.from_iterable(map(self._pick, rows)))
            except (KeyError, TypeError):
                self._refuse_records(rows)
        width = len(self.names if header is None else header)
        for number, row in enumerate(rows, 1):
            if not isinstance(row, list) or len(row) != width:
                raise InvalidRows(
                    f"Row {number} must be a record, or a list of {width} values in this order: "
                    f"{quote_all(header or self.names, most=50)}. All rows take the same form."
                )
        if header is None:
            return list(chain.from_iterable(rows))
        self.require(header, "`columns`")
        places = {name: place for place, name in enumerate(header)}
        if len(places) < len(header):
            repeated = [name for name, count in Counter(header).items() if count > 1]
            raise InvalidRows(f"`columns` repeats {quote_all(repeated)}.")
        return list(chain.from_iterable(map(_picker([places[name] for name in self.names]), rows)))

    def read(self, values: list[Any]) -> Array:
        """Return the (n_rows, n_columns) matrix of flattened values."""
        width = len(self.names)
        if not (self._is_numeric and _NUMERIC.issuperset(map(type, values))):
            numbers: list[float] = []
            try:
                numbers.extend(map(call, cycle(self._reads), values))
            except ValueError as error:
                row, place = divmod(len(numbers), width)
                raise unreadable(self.names[place], row, values[len(numbers)], error) from error
            values = numbers
        return np.array(values, dtype=np.float64).reshape(-1, width)

    def require(self, names: Sequence[str], source: str) -> None:
        """Refuse a source that lacks any column, naming them all."""
        present = set(names)
        if absent := [name for name in self.names if name not in present]:
            raise InvalidRows(
                f"{source} lacks {quote_all(absent, most=100)}. "
                "Send every feature, with null for a missing value."
            )

    def surprises(self, X: Array, raw: Callable[[int, int], object]) -> list[str]:
        """Describe, by column, unseen levels and numbers far outside the training range."""
        found = np.zeros((2, X.shape[1]), dtype=np.int64)
        _count_unusual(X, self._usual, found)
        notes = []
        for place in found[0].nonzero()[0].tolist():
            count, row = found[:, place].tolist()
            column = self.columns[place]
            more = f" (and {count - 1:,} more)" if count > 1 else ""
            what = "is far outside the training range"
            if isinstance(column, Category):
                what = "is a level that training never saw"
            elif isinstance(column, Number):
                what += f" of {column.low:g} to {column.high:g}"
            notes.append(
                f"Row {row + 1}{more}, column {quote(column.name)}: "
                f"{quote(raw(row, place))} {what}."
            )
        return notes

    def _refuse_records(self, rows: Sequence[Any]) -> NoReturn:
        for number, row in enumerate(rows, 1):
            if not isinstance(row, dict):
                raise InvalidRows(f"Row {number} must be a record, as the first row is.")
            self.require(list(row), f"Row {number}")
        raise AssertionError("every record is complete")


def unreadable(name: str, row: int, value: object, expected: ValueError) -> InvalidRows:
    """The error for a value, in the row of this index, that its column cannot read."""
    return InvalidRows(
        f"Row {row + 1}, column {quote(name)}: {quote(value)} is not {expected}. "
        "Correct it, or leave it empty or null."
    )


def _picker(keys: Sequence[Any]) -> Callable[[Any], Sequence[Any]]:
    # With one key, `itemgetter` would return the value and not a tuple of it.
    return itemgetter(*keys) if len(keys) > 1 else lambda row: (row[keys[0]],)


def _usual_range(column: Column) -> tuple[float, float]:
    if isinstance(column, Category):
        return 0.0, np.inf
    if column.low is None or column.high is None:
        return -np.inf, np.inf
    width = column.high - column.low
    return column.low - width, column.high + width


@kernel(reads("float64", 2), reads("float64", 2), writes("int64", 2))
def _count_unusual(X: Array, usual: Array, found: Array) -> None:
    for row in range(X.shape[0] - 1, -1, -1):
        for place in range(X.shape[1]):
            if X[row, place] < usual[place, 0] or X[row, place] > usual[place, 1]:
                found[0, place] += 1
                found[1, place] = row
