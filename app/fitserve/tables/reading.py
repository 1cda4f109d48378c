"""Applies a column's reading rules to a whole series.

The rules are those of `fitserve.scoring.columns`, run once for each distinct value. The one
short cut is Polars' own parsers, for plain numbers and ISO times.
"""

from collections.abc import Callable, Sequence
from datetime import datetime

import numpy as np
import polars as pl

from fitserve.scoring.arrays import Array
from fitserve.scoring.columns import NO_WORD, Column, Date, Number, Word, hash_words, spans
from fitserve.scoring.reader import Rows, unreadable
from fitserve.scoring.spelling import spell
from fitserve.tables.raw import Columns

_ISO_TIME = r"^[12][0-9]{3}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-5][0-9](\.[0-9]{1,6})?$"


def read_series(series: pl.Series, column: Column) -> tuple[Array, Array]:
    """Return the series as floats, and the indices of the rows that could not be read."""
    if (plain := _plain_values(series, column)) is None:
        values = _read_distinct(series, column)
    else:
        values = plain.to_numpy()
        rest = np.flatnonzero(~np.isfinite(values))
        if len(rest) == series.null_count():
            return values, rest[:0]
        values = values.copy()
        values[rest] = _read_distinct(series.gather(rest), column)
    failed = np.flatnonzero(np.isinf(values))
    values[failed] = np.nan
    return values, failed


def read_matrix(table: Columns, columns: Sequence[Column], rows: Array | None = None) -> Array:
    """Return the matrix that `Reader` would, for all rows or those of these indices."""
    parts: list[pl.Series] = []
    for span in spans(columns).values():
        column = columns[span.start]
        series = table[column.name] if rows is None else table[column.name].gather(rows)
        if isinstance(column, Word):
            for values in _read_words(series, span.stop - span.start).T:
                parts.append(pl.Series(str(len(parts)), values))
            continue
        values, failed = read_series(series, column)
        if len(failed):
            first = int(failed[0])
            value = raw_value(series[first])
            try:
                column.read(value)
            except ValueError as error:
                row = first if rows is None else int(rows[first])
                raise unreadable(column.name, row, value, error) from error
        parts.append(pl.Series(str(len(parts)), values))
    return pl.DataFrame(parts).to_numpy(order="c", writable=True)


def read_rows(table: Columns, columns: Sequence[Column], notes: Sequence[str] = ()) -> Rows:
    def raw(row: int, place: int) -> object:
        return raw_value(table[columns[place].name][row])

    return Rows(read_matrix(table, columns), raw, notes)


def raw_value(value: object) -> object:
    """Return a value of a series as JSON would carry it."""
    return value.isoformat() if isinstance(value, datetime) else value


def _plain_values(series: pl.Series, column: Column) -> pl.Series | None:
    if isinstance(column, Number) and series.dtype.is_numeric():
        return series.cast(pl.Float64)
    if isinstance(column, Number) and series.dtype == pl.String and column.unit != "%":
        if column.decimal == ",":
            series = series.str.replace_many([".", ","], ["!", "."])
        return series.cast(pl.Float64, strict=False)
    if isinstance(column, Date) and series.dtype == pl.String and "%" not in column.style:
        strict = series.set(~series.str.contains(_ISO_TIME).fill_null(False), None)
        series = strict.str.replace("T", " ").str.to_datetime(
            "%F %T%.f", time_unit="us", strict=False
        )
    if isinstance(column, Date) and series.dtype == pl.Datetime:
        return pl.Series(series.dt.epoch("us").to_numpy() / 1e6)
    return None


def _read_distinct(series: pl.Series, column: Column) -> Array:
    """Read each distinct value once. Infinity marks those that cannot be read."""
    if isinstance(series.dtype, pl.Enum):
        table = np.array([_try(column.read, level) for level in [*series.dtype.categories, None]])
        return table[series.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()]
    distinct = series.unique()
    readings = pl.Series([_try(column.read, raw_value(v)) for v in distinct], dtype=pl.Float64)
    return series.replace_strict(distinct, readings, return_dtype=pl.Float64).to_numpy(
        writable=True
    )


def _read_words(series: pl.Series, width: int) -> Array:
    """Split each text once for all of its columns."""
    hashes = np.full((len(series), width), NO_WORD)
    for row, value in zip(hashes, series, strict=True):
        own = hash_words("" if value is None else spell(raw_value(value)))[:width]
        row[: len(own)] = own
    return hashes


def _try(read: Callable[[object], float], value: object) -> float:
    try:
        return float(read(value))
    except ValueError:
        return np.inf
