"""Reads rows of raw values into a matrix, and notices what training never saw."""

import struct
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, cycle
from operator import call, itemgetter
from typing import Any

import msgspec
import numpy as np

from fitserve.errors import InvalidRows, RowError, quote, quote_all
from fitserve.scoring.arrays import Array, kernel, reads
from fitserve.scoring.columns import Category, Column, Number, Word, spans
from fitserve.scoring.spelling import fold

_NUMERIC = {float, int, type(None)}
_TEXTUAL = {str, type(None)}
# From so many rows on, reading a column at a time is quicker than a value at a time.
_MANY_ROWS = 16


@dataclass(slots=True)
class Rows:
    X: Array
    raw: Callable[[int, int], object]
    """Gives the value in a row and a column of `X` as the caller sent it."""
    notes: Sequence[str] = ()


@dataclass
class Surprise:
    """A column's unseen levels or far-out numbers: the first of them, and how many there are."""

    column: Column
    row: int
    value: object
    count: int

    def __str__(self) -> str:
        more = f" (and {self.count - 1:,} more)" if self.count > 1 else ""
        what = "is far outside the training range"
        if isinstance(self.column, Category):
            what = "is a level that training never saw"
        elif isinstance(self.column, Number):
            what += f" of {self.column.low:g} to {self.column.high:g}"
        place = f"Row {self.row + 1}{more}, column {quote(self.column.name)}"
        return f"{place}: {quote(self.value)} {what}."


class Reader:
    def __init__(self, columns: Sequence[Column], order: list[str] | None = None) -> None:
        """`order` names the values that come without names, if they are not in the columns'."""
        self.columns = columns
        self.spans = spans(columns)
        self.names = list(self.spans)
        self.order, self._header = order or self.names, order
        self.own_header = order and self.names
        """The header of values that are in the order of the names."""
        self.is_numeric = all(isinstance(column, Number) for column in columns)
        self._reads = [column.read for column in columns]
        self._pick = self._picker(self.names)
        self._usual = np.array([_usual_range(column) for column in columns]).T.copy()

    def from_rows(self, rows: Sequence[Any], header: Sequence[str] | None = None) -> Rows:
        """Read records, or lists in the order of `header` or else the reader's own."""
        values, width = self._flatten(rows, header or self._header), len(self.columns)
        return Rows(self.read(values), lambda row, place: values[row * width + place])

    def from_matrix(self, matrix: Array, header: Sequence[str] | None = None) -> Rows:
        """Read an array as its lists would be read."""
        header = header or self._header
        width = len(self.names if header is None else header)
        if self.is_numeric and matrix.dtype.kind in "fiu" and matrix.shape[1] == width:
            own = matrix if header is None else matrix[:, self._places(header)]
            X = np.require(own, np.float64, ["C", "A"])
            if not _has_infinity(X):
                return Rows(X, lambda row, place: own[row, place].item())
        return self.from_rows(matrix.tolist(), header)

    def from_columns(self, table: Mapping[str, Any], source: str) -> Rows:
        """Read lists or arrays of one length, by their names."""
        columns = [table[name] for name in match_names(self.names, table, source)]
        for name, column in zip(self.names, columns, strict=True):
            if len(column) != len(columns[0]) or not len(column):
                raise InvalidRows(
                    f"{source} must have the same number of values, at least one, for each "
                    f"feature. {quote(self.names[0])} has {len(columns[0]):,}, and {quote(name)} "
                    f"has {len(column):,}."
                )
        kinds = {column.dtype.kind if isinstance(column, np.ndarray) else "" for column in columns}
        if self.is_numeric and kinds <= set("fiu"):
            return self.from_matrix(np.column_stack(columns), self.own_header)
        lists = [one.tolist() if isinstance(one, np.ndarray) else one for one in columns]
        return self.from_rows(list(map(list, zip(*lists, strict=True))), self.own_header)

    def surprises(self, rows: Rows) -> list[Surprise]:
        if not _has_unusual(rows.X, self._usual):
            return []
        is_unusual = (self._usual[0] > rows.X) | (self._usual[1] < rows.X)
        found = []
        for place in is_unusual.any(axis=0).nonzero()[0].tolist():
            row, count = int(is_unusual[:, place].argmax()), int(is_unusual[:, place].sum())
            found.append(Surprise(self.columns[place], row, rows.raw(row, place), count))
        return found

    def _flatten(self, rows: Sequence[Any], header: Sequence[str] | None) -> list[Any]:
        """Return the raw values of records or lists, row after row, in the columns' order."""
        if isinstance(rows[0], dict):
            try:
                if len(rows) == 1:
                    return list(self._pick(rows[0]))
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
            return rows[0] if len(rows) == 1 else list(chain.from_iterable(rows))
        pick = self._picker(self._places(header or self.names))
        return list(chain.from_iterable(map(pick, rows)))

    def _places(self, header: Sequence[str]) -> list[int]:
        places = {name: place for place, name in enumerate(header)}
        if len(places) < len(header):
            repeated = [name for name, count in Counter(header).items() if count > 1]
            raise InvalidRows(f"`columns` repeats {quote_all(repeated)}.")
        return [places[name] for name in match_names(self.names, places, "`columns`")]

    def read(self, values: list[Any]) -> Array:
        """Return the (n_rows, n_columns) matrix of flattened values."""
        width = len(self.columns)
        X = None
        # The columns of one text share its words, but only while it is the last one read.
        if len(values) >= _MANY_ROWS * width and width == len(self.names):
            with suppress(ValueError):
                X = self._read_by_column(values)
        elif self.is_numeric and _NUMERIC.issuperset(map(type, values)):
            X = _as_matrix(values, width)
        return self._read_by_value(values) if X is None or _has_infinity(X) else X

    def _read_by_value(self, values: list[Any]) -> Array:
        """The rule that the quicker ways follow, and the only one to name a fault."""
        numbers: list[float] = []
        try:
            numbers.extend(map(call, cycle(self._reads), values))
        except ValueError as error:
            row, place = divmod(len(numbers), len(self.columns))
            raise unreadable(self.columns[place].name, row, values[len(numbers)], error) from error
        return _as_matrix(numbers, len(self.columns))

    def _read_by_column(self, values: list[Any]) -> Array:
        width = len(self.columns)
        if self.is_numeric:
            with suppress(msgspec.ValidationError):
                return _pack(msgspec.convert(values, list[float])).reshape(-1, width)
        X = np.empty((len(values) // width, width))
        for place, column in enumerate(self.columns):
            own = values[place::width]
            kinds = set(map(type, own))
            if kinds <= _TEXTUAL:
                X[:, place] = _pack([*map({one: column.read(one) for one in set(own)}.get, own)])
            else:
                is_plain = isinstance(column, Number) and kinds <= _NUMERIC
                X[:, place] = own if is_plain else _pack([*map(column.read, own)])
        return X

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
    taken, present = set(wanted), set(given)
    spare: dict[str, list[str]] = {}
    for name in given:
        if name not in taken:
            spare.setdefault(_fold_name(name), []).append(name)
    matches = [[name] if name in present else spare.pop(_fold_name(name), []) for name in wanted]
    if absent := [name for name, match in zip(wanted, matches, strict=True) if len(match) != 1]:
        raise InvalidRows(
            f"{source} lacks {quote_all(absent, most=100)}. Send every column that the model "
            "takes, with null for a feature's missing value."
        )
    return [match[0] for match in matches]


def _fold_name(name: str) -> str:
    return fold(name).replace(" ", "").replace("_", "")


def unreadable(name: str, row: int, value: object, expected: ValueError) -> RowError:
    """The error for a value, in the row of this index, that its column cannot read."""
    return RowError(
        row,
        f", column {quote(name)}: {quote(value)} is not {expected}. "
        "Correct it, or leave it empty or null.",
    )


def _as_matrix(numbers: list[Any], width: int) -> Array:
    return np.fromiter(numbers, np.float64, len(numbers)).reshape(-1, width)


def _pack(numbers: list[Any]) -> Array:
    # This takes a third of the time that `np.array` does.
    return np.frombuffer(struct.pack(f"{len(numbers)}d", *numbers))


def _usual_range(column: Column) -> tuple[float, float]:
    if isinstance(column, Category):
        return 0.0, np.inf
    if isinstance(column, Word) or column.low is None or column.high is None:
        return -np.inf, np.inf
    width = column.high - column.low
    return column.low - width, column.high + width


@kernel(reads("float64", 2), reads("float64", 2), returns="boolean")
def _has_unusual(X: Array, usual: Array) -> bool:
    found = False
    for row in range(X.shape[0]):
        for place in range(X.shape[1]):
            found |= (X[row, place] < usual[0, place]) | (X[row, place] > usual[1, place])
    return found


@kernel(reads("float64", 2), returns="boolean")
def _has_infinity(X: Array) -> bool:
    numbers, found = X.ravel(), False
    for at in range(len(numbers)):
        found |= abs(numbers[at]) == np.inf
    return found
