"""Reads rows of raw values into a matrix, and notices what training never saw."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, cycle
from operator import call, itemgetter
from typing import Any

import numpy as np

from fitserve.errors import InvalidRows, quote, quote_all
from fitserve.scoring.arrays import Array, kernel, reads, writes
from fitserve.scoring.columns import Category, Column, Number, Word, spans
from fitserve.scoring.spelling import fold

_NUMERIC = {float, int, type(None)}


class Reader:
    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        self.spans = spans(columns)
        self.names = list(self.spans)
        self._reads = [column.read for column in columns]
        self._pick = self._picker(self.names)
        self._is_numeric = all(isinstance(column, Number) for column in columns)
        self._usual = np.array([_usual_range(column) for column in columns])

    def flatten(self, rows: Sequence[Any], header: Sequence[str] | None = None) -> list[Any]:
        """Return the raw values of records or lists, row after row, in the columns' order."""
        if isinstance(rows[0], dict):
            try:
                return list(chain.from_iterable(map(self._pick, rows)))
            except (KeyError, TypeError):
                return list(self._flatten_loosely(rows))
        width = len(self.names if header is None else header)
        for number, row in enumerate(rows, 1):
            if not isinstance(row, list) or len(row) != width:
                raise InvalidRows(
                    f"Row {number} must be a record, or a list of {width} values in this order: "
                    f"{quote_all(header or self.names, most=50)}. All rows take the same form."
                )
        if header is None and width == len(self.columns):
            return list(chain.from_iterable(rows))
        places = {name: place for place, name in enumerate(header or self.names)}
        if len(places) < width:
            repeated = [name for name, count in Counter(header).items() if count > 1]
            raise InvalidRows(f"`columns` repeats {quote_all(repeated)}.")
        pick = self._picker([places[name] for name in match_names(self.names, places, "`columns`")])
        return list(chain.from_iterable(map(pick, rows)))

    def read(self, values: list[Any]) -> Array:
        """Return the (n_rows, n_columns) matrix of flattened values."""
        width = len(self.columns)
        if not (self._is_numeric and _NUMERIC.issuperset(map(type, values))):
            numbers: list[float] = []
            try:
                numbers.extend(map(call, cycle(self._reads), values))
            except ValueError as error:
                row, place = divmod(len(numbers), width)
                raise unreadable(
                    self.columns[place].name, row, values[len(numbers)], error
                ) from error
            values = numbers
        return np.array(values, dtype=np.float64).reshape(-1, width)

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

    def _flatten_loosely(self, rows: Sequence[Any]) -> Iterator[Any]:
        keys, pick = None, self._pick
        for number, row in enumerate(rows, 1):
            if not isinstance(row, dict):
                raise InvalidRows(f"Row {number} must be a record, as the first row is.")
            if row.keys() != keys:
                keys, pick = row.keys(), self._picker(match_names(self.names, row, f"Row {number}"))
            yield from pick(row)

    def _picker(self, keys: Sequence[Any]) -> Callable[[Any], Sequence[Any]]:
        """Given where a row has each name's value, return what picks each column's."""
        key_of = dict(zip(self.names, keys, strict=True))
        keys = [key_of[column.name] for column in self.columns]
        # With one key, `itemgetter` would return the value and not a tuple of it.
        return itemgetter(*keys) if len(keys) > 1 else lambda row: (row[keys[0]],)


def match_names(wanted: Sequence[str], given: Collection[str], source: str) -> list[str]:
    """Return the given name for each wanted one: itself, or its one twin in case and spaces."""
    taken = set(wanted)
    spare: dict[str, list[str]] = {}
    for name in given:
        if name not in taken:
            spare.setdefault(_fold_name(name), []).append(name)
    matches = [[name] if name in given else spare.pop(_fold_name(name), []) for name in wanted]
    if absent := [name for name, match in zip(wanted, matches, strict=True) if len(match) != 1]:
        raise InvalidRows(
            f"{source} lacks {quote_all(absent, most=100)}. Send every feature, with null for a "
            "missing value."
        )
    return [match[0] for match in matches]


def _fold_name(name: str) -> str:
    return fold(name).replace(" ", "").replace("_", "")


def unreadable(name: str, row: int, value: object, expected: ValueError) -> InvalidRows:
    """The error for a value, in the row of this index, that its column cannot read."""
    return InvalidRows(
        f"Row {row + 1}, column {quote(name)}: {quote(value)} is not {expected}. "
        "Correct it, or leave it empty or null."
    )


def _usual_range(column: Column) -> tuple[float, float]:
    if isinstance(column, Category):
        return 0.0, np.inf
    if isinstance(column, Word) or column.low is None or column.high is None:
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
