"""From a file's bytes to a raw table: unpacking it, and choosing its reader."""

import codecs
import gzip
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson
import polars as pl

from fitserve.errors import InvalidTable, TooLarge
from fitserve.schemas.datasets import Format, ReadOptions
from fitserve.settings import MIB, Settings
from fitserve.tables.delimited import read_delimited
from fitserve.tables.header import find_head
from fitserve.tables.raw import RawTable, from_frame, from_records
from fitserve.tables.tidying import drop_empty_rows, drop_totals
from fitserve.tables.workbook import write_sheet

GZIP = b"\x1f\x8b"
BINARY_FORMATS: dict[bytes, Format] = {
    b"PAR1": "parquet",
    b"ARRO": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"PK\x03\x04": "xlsx",
}
_JSON = re.compile(r'\s*\[\s*[\[{\]]|\s*\{\s*"[^"]*"\s*:\s*\[\s*\{')
_JSON_LINES = re.compile(r'\s*\{\s*"')


@contextmanager
def open_table(
    path: Path,
    options: ReadOptions,
    settings: Settings,
    *,
    max_bytes: int,
    spelt: bool,
    wanted: int = 0,
) -> Iterator[RawTable]:
    """Open a table of at least one row. With `spelt`, CSV's numbers are all left as text.

    A file of just the `wanted` number of columns keeps its empty rows: they are records of gaps.
    """
    with settings.scratch_file() as scratch:
        if first_bytes(path).startswith(GZIP):
            path = _unpack(path, scratch.with_name("unpacked"), max_bytes)
        form = options.format or BINARY_FORMATS.get(first_bytes(path))
        if options.sheet is not None and form != "xlsx":
            raise InvalidTable("`sheet` only has an effect on an xlsx workbook.")
        try:
            if form in ("parquet", "arrow"):
                table = from_frame(_scan_binary(path, form, max_bytes), settings.max_columns)
            elif form == "xlsx":
                notes = write_sheet(path, options.sheet, scratch, max_bytes)
                head = find_head(scratch, "\t", options.header_line)
                table = read_delimited(scratch, head, settings.max_columns, scratch, spelt=spelt)
                table.notes.extend(notes)
            else:
                path = _as_utf8(path, options.encoding, scratch)
                table = _read_text(path, options, settings.max_columns, scratch, spelt=spelt)
            if table.separator:
                table = drop_totals(drop_empty_rows(table, keep=len(table.keys) <= wanted))
            if not table.rows:
                raise InvalidTable(
                    "The table has no rows. With curl, send a file by `--data-binary @FILE` or "
                    "`-F file=@FILE`, since `-d` strips its line ends."
                )
            yield table
        except UnicodeError as error:
            raise InvalidTable(
                f"The file is not {options.encoding} text, xlsx, Parquet or Arrow. Save it as CSV "
                "in UTF-8, or name its encoding, as in `?encoding=cp1252` or `?encoding=utf-16`."
            ) from error
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            if form not in ("parquet", "arrow"):
                raise
            raise InvalidTable(f"The file is not valid {form.title()}, or is cut short.") from error


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _unpack(path: Path, target: Path, max_bytes: int) -> Path:
    try:
        with gzip.open(path) as source, target.open("wb") as copy:
            while chunk := source.read(MIB):
                if source.tell() > max_bytes:
                    raise _too_large(max_bytes)
                copy.write(chunk)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidTable("The gzip file is damaged or cut short. Send it again.") from error
    return target


def _too_large(max_bytes: int) -> TooLarge:
    return TooLarge(f"Unpacked, the table is over the limit of {max_bytes:,} bytes.")


def _as_utf8(path: Path, encoding: str, target: Path) -> Path:
    if codecs.lookup(encoding).name == "utf-8":
        return path
    with path.open(encoding=encoding) as source, target.open("w", encoding="utf-8") as copy:
        shutil.copyfileobj(source, copy, MIB)
    return target


def _scan_binary(path: Path, form: Format, max_bytes: int) -> pl.LazyFrame:
    if form == "parquet":
        scan = pl.scan_parquet(path, glob=False)
    elif first_bytes(path) == b"ARRO":
        scan = pl.scan_ipc(path, glob=False)
    else:
        try:
            scan = pl.read_ipc_stream(path.read_bytes()).lazy()
        except OSError as error:
            raise InvalidTable("The file is not valid Arrow, or is cut short.") from error
    # As CSV, a cell would take two bytes at the least.
    if 2 * scan.select(pl.len()).collect().item() * len(scan.collect_schema()) > max_bytes:
        raise _too_large(max_bytes)
    return scan


def _read_text(
    path: Path, options: ReadOptions, max_columns: int, scratch: Path, *, spelt: bool
) -> RawTable:
    with path.open(encoding="utf-8-sig") as file:
        start = file.read(4096)
    if "\0" in start.partition("\n")[0]:
        raise InvalidTable(
            "The file holds zero bytes, as text does not. Send CSV, JSON, xlsx, Parquet or Arrow, "
            "or name its encoding, as in `?encoding=utf-16-le`."
        )
    form = options.format or (
        "json" if _JSON.match(start) else "jsonl" if _JSON_LINES.match(start) else "csv"
    )
    if form in ("csv", "tsv"):
        separator = options.separator or ("\t" if form == "tsv" else None)
        return read_delimited(
            path, find_head(path, separator, options.header_line), max_columns, scratch, spelt=spelt
        )
    with path.open(encoding="utf-8-sig") as file:
        if form == "jsonl":
            records = [_parse_json(line, at) for at, line in enumerate(file, 1) if line.strip()]
            return from_records(records, max_columns)
        document = _parse_json(file.read(), 1)
    # An object with one key, such as `rows` or `data`, may wrap the records.
    is_wrapped = isinstance(document, dict) and len(document) == 1
    return from_records(next(iter(document.values())) if is_wrapped else document, max_columns)


def _parse_json(text: str, first_line: int) -> Any:
    try:
        return orjson.loads(text.rstrip())
    except orjson.JSONDecodeError as error:
        raise InvalidTable(
            f"Line {first_line + error.lineno - 1} is not valid JSON: {error.msg}. Send a list "
            "of records or one record on each line, with null for a gap."
        ) from error
