"""A table as its file had it, before any type is inferred."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from fitserve.errors import InvalidTable, TooLarge, quote, quote_all
from fitserve.scoring.spelling import spell

# By column name. The series themselves have no names, since Polars reads some as patterns.
Columns = dict[str, pl.Series]


@dataclass(frozen=True)
class RawTable:
    """Columns of text, numbers, booleans or UTC times."""

    columns: Columns
    has_types: bool
    """Whether the format tells text from numbers, as CSV does not."""

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values()), []))


def check_names(names: Sequence[str], max_columns: int) -> None:
    if len(names) > max_columns:
        raise TooLarge(
            f"The table has more than {max_columns:,} columns, the limit that "
            "FITSERVE_MAX_COLUMNS sets."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InvalidTable(
            f"The header repeats {quote_all(repeated)}. Give each column its own name."
        )


def from_frame(frame: pl.DataFrame, max_columns: int) -> RawTable:
    check_names(frame.columns, max_columns)
    return RawTable({series.name: _plain(series) for series in frame}, has_types=True)


def from_records(records: object, max_columns: int) -> RawTable:
    """Read a list of JSON objects. A key that a record lacks is a gap."""
    if not isinstance(records, list):
        raise InvalidTable('JSON must be a list of records, such as [{"x": 1, "y": 2}].')
    names: dict[str, Any] = {}
    values = 0
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise InvalidTable(f'Row {number} is not a record, such as {{"x": 1, "y": 2}}.')
        names |= record
        values += len(record)
    check_names(list(names), max_columns)
    if len(names) * len(records) > 10**6 + 100 * values:
        raise TooLarge(
            "The records have too few keys in common: over 99% of the table would be gaps."
        )
    columns = {name: _series(name, [record.get(name) for record in records]) for name in names}
    return RawTable(columns, has_types=True)


def _series(name: str, values: list[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    if kinds & {list, dict}:
        raise _nested(name, (row for row, v in enumerate(values, 1) if isinstance(v, list | dict)))
    if kinds == {bool}:
        return pl.Series(values, dtype=pl.Boolean)
    if kinds == {int}:
        return pl.Series(values, dtype=pl.Int128)
    if kinds <= {int, float}:
        return pl.Series(values, dtype=pl.Float64)
    if kinds != {str}:
        values = [None if value is None else spell(value) for value in values]
    return pl.Series(values, dtype=pl.String)


def _nested(name: str, rows: Iterable[int]) -> InvalidTable:
    return InvalidTable(
        f"Row {next(iter(rows), 1)}, column {quote(name)} does not hold a single number, text, "
        "date or boolean. Flatten the column or leave it out."
    )


def _plain(named: pl.Series) -> pl.Series:
    series, dtype = named.alias(""), named.dtype
    if dtype.is_integer() or dtype == pl.Boolean:
        return series
    if dtype.is_numeric() or dtype == pl.Null:
        return series.cast(pl.Float64).fill_nan(None)
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype in (pl.Date, pl.Datetime):
        return series.cast(pl.Datetime("us"))
    if dtype == pl.Duration:
        return series.dt.total_microseconds() / 1e6
    if dtype in (pl.String, pl.Categorical, pl.Enum, pl.Time):
        return series.cast(pl.String)
    raise _nested(named.name, series.is_not_null().arg_true() + 1)
