"""Reads a table that was sent for prediction.

What programs write, plain CSV and Arrow streams, is read in memory. Anything else, and anything
wrong, goes the way of an upload, which copes with how people save files and names every fault.
"""

import csv
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import Any

import polars as pl

from fitserve.errors import FitserveError, InvalidRows, quote, suggest
from fitserve.schemas.datasets import ReadOptions
from fitserve.scoring.columns import Category, Column, Number
from fitserve.scoring.reader import Reader, Rows, match_names
from fitserve.settings import MIB, Settings
from fitserve.tables.arrow import is_plain_stream
from fitserve.tables.delimited import count_character
from fitserve.tables.files import open_table
from fitserve.tables.raw import Columns
from fitserve.tables.reading import read_rows
from fitserve.tables.styles import Styles
from fitserve.tables.tidying import is_total
from fitserve.tables.uploads import Result, is_packed, read_apart

# Up to both of these, Python's objects are quicker to read than a series for each column.
_FEW_ROWS, _FEW_BYTES = 300, 2**18


@dataclass(frozen=True)
class Body:
    """The columns that a version needs from a file, and the rules to read them by."""

    table: Columns
    columns: list[Column]
    notes: list[str]


def read_any(body: bytes, options: ReadOptions, settings: Settings, reader: Reader) -> Rows:
    found = _through_a_file(_read_file, body, options, settings, list(reader.columns))
    return read_rows(found.table, found.columns, found.notes)


def read_beside(
    body: bytes,
    options: ReadOptions,
    settings: Settings,
    reader: Reader,
    names: list[str],
    *,
    is_all: bool,
) -> Columns:
    """Return these columns, or all, as the file spells them and for the rows that are scored."""
    return _through_a_file(_read_named, body, options, settings, len(reader.names), names, is_all)


def is_empty_stream(body: bytes, reader: Reader) -> bool:
    """Whether this is Arrow with the columns and no rows. Unlike an empty file, that is no slip."""
    with suppress(OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        if is_plain_stream(body) and (frame := pl.read_ipc_stream(body)).is_empty():
            return bool(match_names(reader.names, frame.columns, "The table"))
    return False


def read_plain(body: bytes, settings: Settings, reader: Reader) -> Rows | None:
    """Return what `read_any` would, or None if the body needs more care."""
    try:
        parse = _parse_arrow if is_plain_stream(body) else _parse_csv
        frame = parse(body, reader, settings.max_columns)
        if frame is None or not 0 < 2 * frame.height * frame.width <= settings.max_body_bytes:
            return None
        if reader.is_numeric and all(dtype.is_numeric() for dtype in set(frame.dtypes)):
            return reader.from_matrix(frame.to_numpy(order="c"), reader.own_header)
        if frame.height <= _FEW_ROWS and len(body) <= _FEW_BYTES:
            return reader.from_rows(list(map(list, frame.rows())), reader.own_header)
        return read_rows(dict(zip(reader.names, frame, strict=True)), reader.columns)
    except (FitserveError, OSError, ValueError, csv.Error, pl.exceptions.PolarsError):
        return None
    except pl.exceptions.PanicException:
        return None


def _parse_arrow(body: bytes, reader: Reader, max_columns: int) -> pl.DataFrame | None:
    # Given bytes, Polars would first copy them with the GIL held.
    frame = pl.read_ipc_stream(BufferedReader(BytesIO(body)))
    if frame.width > max_columns:
        return None
    if frame.columns != reader.names:
        names = match_names(reader.names, frame.columns, "The table")
        frame = pl.DataFrame([frame.get_column(name) for name in names])
    # Numbers and dates in text have a style, which the whole table decides.
    for span, dtype in zip(reader.spans.values(), frame.dtypes, strict=True):
        column = reader.columns[span.start]
        if isinstance(column, Number):
            is_plain = dtype.is_float()
        else:
            is_plain = isinstance(column, Category) and dtype in (
                pl.String,
                pl.Categorical,
                pl.Enum,
            )
        if not (is_plain or dtype.is_integer() or dtype == pl.Boolean):
            return None
    return frame


def _parse_csv(body: bytes, reader: Reader, max_columns: int) -> pl.DataFrame | None:
    """Parse a header, then full lines with commas between the fields and nowhere else."""
    header = next(csv.reader([body[: body.find(b"\n", 0, MIB) + 1].decode()]), [])
    places = {name: place for place, name in enumerate(header)}
    if not (1 < len(places) == len(header) <= max_columns and places.keys() >= reader.spans.keys()):
        return None
    dtypes: list[type[pl.DataType]] = [pl.String] * len(header)
    for column in reader.columns:
        if isinstance(column, Number) and column.decimal == "." and column.unit != "%":
            dtypes[places[column.name]] = pl.Float64
        elif not isinstance(column, Category):
            return None
    schema = {str(place): dtype for place, dtype in enumerate(dtypes)}
    frame = pl.read_csv(body, has_header=False, skip_lines=1, schema=schema)
    if count_character(body, ",") != (frame.height + 1) * (frame.width - 1):
        return None
    # A quoted comma could make up for a short line, and a space before a quote hides it.
    if b', "' in body[:MIB] or (frame[:, -1].has_nulls() and count_character(body, '"')):
        return None
    if not frame.height or any(map(is_total, frame.row(-1))) or _may_have_empty_rows(frame):
        return None
    return frame if header == reader.names else frame[:, [places[name] for name in reader.names]]


def _may_have_empty_rows(frame: pl.DataFrame) -> bool:
    columns = sorted(frame, key=lambda series: series.dtype == pl.String)
    return all(
        series.has_nulls() or (series.dtype == pl.String and not series.str.contains(r"\S").all())
        for series in columns
    )


def _through_a_file(
    read: Callable[..., Result], body: bytes, options: ReadOptions, settings: Settings, *more: Any
) -> Result:
    with settings.scratch_file() as path:
        path.write_bytes(body)
        if is_packed(body[:4], options) and not is_plain_stream(body):
            return read_apart(read, path, options, settings, *more)
        return read(path, options, settings, *more)


def _read_named(
    source: Path,
    options: ReadOptions,
    settings: Settings,
    wanted: int,
    names: list[str],
    is_all: bool,
) -> Columns:
    with open_table(
        source, options, settings, max_bytes=settings.max_body_bytes, spelt=True, wanted=wanted
    ) as raw:
        for name in names:
            if name not in raw.keys:
                raise InvalidRows(f"The table lacks {quote(name)}. {suggest(name, raw.keys)}")
        found = raw.columns(raw.keys if is_all else dict.fromkeys(names))
        return (
            {name: own.str.strip_chars() for name, own in found.items()} if raw.separator else found
        )


def _read_file(
    source: Path, options: ReadOptions, settings: Settings, columns: list[Column]
) -> Body:
    wanted = list(dict.fromkeys(column.name for column in columns))
    with open_table(
        source, options, settings, max_bytes=settings.max_body_bytes, spelt=True, wanted=len(wanted)
    ) as raw:
        found = raw.columns(match_names(wanted, raw.keys, "The table"))
        table = dict(zip(wanted, found.values(), strict=True))
        styles = Styles(options, raw)
        return Body(
            table, [styles.adapt(column, table[column.name]) for column in columns], raw.notes
        )
