"""A table as its file had it, before any type is inferred."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from fitserve.errors import InvalidTable, TooLarge, quote
from fitserve.scoring.dates import EARLIEST, LATEST, to_moment
from fitserve.settings import MIB
from fitserve.tables.values import as_series

# By column name. The series themselves have no names, since Polars reads some as patterns.
Columns = dict[str, pl.Series]

# A table from a larger file than this is kept on disk, and met a few columns at a time.
LARGE_BYTES = 32 * MIB
_CELLS_AT_ONCE = 8_000_000


@dataclass(frozen=True)
class RawTable:
    """Columns of text, numbers, booleans or UTC times."""

    frame: pl.LazyFrame
    keys: dict[str, str]
    """Each column's name in the frame, by its own name."""
    separator: str | None = None
    """Of a delimited file. The other formats tell text from numbers themselves."""
    notes: list[str] = field(default_factory=list)
    """What was left out of the file, and why."""
    faults: dict[str, str] = field(default_factory=dict)
    """Why a column cannot be read, which only matters if it is needed."""

    @cached_property
    def rows(self) -> int:
        return self.frame.select(pl.len()).collect().item() if self.keys else 0

    def columns(self, names: Iterable[str], limit: int | None = None, start: int = 0) -> Columns:
        names = list(names)
        for name in self.faults.keys() & set(names):
            raise InvalidTable(self.faults[name])
        frame = self.frame.select(self.keys[name] for name in names).slice(start, limit).collect()
        return {name: series.alias("") for name, series in zip(names, frame, strict=True)}

    def in_groups(self) -> Iterator[Columns]:
        names, size = list(self.keys), max(1, _CELLS_AT_ONCE // self.rows)
        return (self.columns(names[at : at + size]) for at in range(0, len(names), size))


def settle(frame: pl.LazyFrame, spill: Path | None) -> pl.LazyFrame:
    """Run a query once, into memory or into a file, and return the result."""
    if spill is None:
        return frame.collect().lazy()
    frame.sink_ipc(spill, compression="uncompressed")
    return pl.scan_ipc(spill, glob=False)


def check_width(width: int, max_columns: int) -> None:
    if width > max_columns:
        raise TooLarge(
            f"The table has more than {max_columns:,} columns, the limit that "
            "FITSERVE_MAX_COLUMNS sets."
        )


def from_frame(frame: pl.LazyFrame, max_columns: int) -> RawTable:
    schema = frame.collect_schema()
    check_width(len(schema), max_columns)
    plain = {
        name: _plain(pl.nth(place), dtype) for place, (name, dtype) in enumerate(schema.items())
    }
    keys = {name: str(place) for place, name in enumerate(schema)}
    faults = {name: _nested(f"Column {quote(name)}") for name, one in plain.items() if one is None}
    columns = {
        keys[name]: pl.repeat(None, pl.len()) if one is None else one for name, one in plain.items()
    }
    return RawTable(frame.select(**columns), keys, faults=faults)


def from_records(records: object, max_columns: int) -> RawTable:
    """Read a list of JSON objects. A key that a record lacks is a gap."""
    if not isinstance(records, list):
        raise InvalidTable('JSON must be a list of records, such as [{"x": 1, "y": 2}].')
    names: dict[str, Any] = {}
    cells = 0
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise InvalidTable(f'Row {number} is not a record, such as {{"x": 1, "y": 2}}.')
        names |= record
        cells += len(record)
    check_width(len(names), max_columns)
    if len(names) * len(records) > 10**6 + 100 * cells:
        raise TooLarge(
            "The records have too few keys in common: over 99% of the table would be gaps."
        )
    keys = {name: str(place) for place, name in enumerate(names)}
    columns, faults = {}, {}
    for name, key in keys.items():
        values = [record.get(name) for record in records]
        kinds = set(map(type, values)) - {type(None)}
        if kinds & {list, dict}:
            row = next(row for row, value in enumerate(values, 1) if isinstance(value, list | dict))
            faults[name] = _nested(f"Row {row}, column {quote(name)}")
        columns[key] = as_series(values, kinds)
    return RawTable(pl.LazyFrame(columns), keys, faults=faults)


def _nested(where: str) -> str:
    return (
        f"{where} does not hold a single number, text, date or boolean. Flatten the column or "
        "leave it out."
    )


def _plain(column: pl.Expr, dtype: pl.DataType) -> pl.Expr | None:
    if dtype.is_integer() or dtype == pl.Boolean:
        return column
    if isinstance(dtype, pl.Decimal) and not dtype.scale:
        return column.cast(pl.Int128)
    if dtype.is_numeric() or dtype == pl.Null:
        return column.cast(pl.Float64).fill_nan(None)
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        column = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype in (pl.Date, pl.Datetime):
        first, last = (pl.lit(to_moment(end).replace(tzinfo=None)) for end in (EARLIEST, LATEST))
        if dtype == pl.Date:
            column = column.clip(first.dt.date(), last.dt.date())
        return column.cast(pl.Datetime("us")).clip(first, last)
    if dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if dtype in (pl.String, pl.Categorical, pl.Enum, pl.Time):
        return column.cast(pl.String)
    return None
