"""From a file's bytes to a raw table: unpacking it, and choosing its reader."""

import gzip
import re
import shutil
import zlib
from pathlib import Path

import orjson
import polars as pl

from fitserve.errors import InvalidTable, TooLarge
from fitserve.schemas.datasets import Format, ReadOptions
from fitserve.settings import MIB, Settings
from fitserve.tables.delimited import read_delimited
from fitserve.tables.raw import RawTable, from_frame, from_records

_BINARY_FORMATS: dict[bytes, Format] = {
    b"PAR1": "parquet",
    b"ARRO": "arrow",
    b"\xff\xff\xff\xff": "arrow",
}
_JSON = re.compile(r'\s*\[\s*[\[{\]]|\s*\{\s*"rows"\s*:\s*\[')
_JSON_LINES = re.compile(r'\s*\{\s*"')


def read_file(path: Path, options: ReadOptions, settings: Settings, *, max_bytes: int) -> RawTable:
    """Read a table of at least one row."""
    max_columns = settings.max_columns
    with settings.scratch_file() as scratch:
        if _head(path).startswith(b"\x1f\x8b"):
            path = _unpack(path, scratch.with_name("unpacked"), max_bytes)
        form = options.format or _BINARY_FORMATS.get(_head(path))
        if form in ("parquet", "arrow"):
            table = from_frame(_read_binary(path, form, max_bytes), max_columns)
        else:
            text = _decode(path, scratch, options.encoding)
            table = _read_text(text, form, options.separator, max_columns)
    if not table.rows:
        raise InvalidTable(
            "The table has no rows. With curl, send a file by `--data-binary @FILE` or "
            "`-F file=@FILE`, since `-d` strips its line ends."
        )
    return table


def _head(path: Path) -> bytes:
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


def _decode(path: Path, target: Path, encoding: str) -> Path:
    """Copy text as UTF-8 with Unix line ends and no byte order mark."""
    try:
        with path.open(encoding=encoding) as source, target.open("w", encoding="utf-8") as copy:
            copy.write(source.read(1).removeprefix("\N{BYTE ORDER MARK}"))
            shutil.copyfileobj(source, copy, MIB)
    except UnicodeError as error:
        raise InvalidTable(
            f"The file is not {encoding} text, Parquet or Arrow. Save it as CSV in UTF-8, or "
            "name its encoding, as in `?encoding=cp1252` or `?encoding=utf-16`."
        ) from error
    return target


def _read_binary(path: Path, form: Format, max_bytes: int) -> pl.DataFrame:
    try:
        if form == "parquet":
            scan = pl.scan_parquet(path, glob=False)
            cells = scan.select(pl.len()).collect().item() * len(scan.collect_schema())
            # As CSV, a cell would take two bytes at the least.
            if 2 * cells > max_bytes:
                raise _too_large(max_bytes)
            return scan.collect()
        read = pl.read_ipc if _head(path) == b"ARRO" else pl.read_ipc_stream
        return read(path.read_bytes())
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InvalidTable(f"The file is not valid {form.title()}, or is cut short.") from error


def _read_text(
    path: Path, form: Format | None, separator: str | None, max_columns: int
) -> RawTable:
    with path.open(encoding="utf-8") as file:
        start = file.read(4096)
    if "\0" in start:
        raise InvalidTable(
            "The file holds zero bytes, as text does not. Send CSV, JSON, Parquet or Arrow, "
            "or name its encoding, as in `?encoding=utf-16-le`."
        )
    if form is None:
        form = "json" if _JSON.match(start) else "jsonl" if _JSON_LINES.match(start) else "csv"
    if form in ("csv", "tsv"):
        return read_delimited(path, separator or ("\t" if form == "tsv" else None), max_columns)
    if form == "json":
        document = _parse_json(path.read_bytes(), 1)
        records = document.get("rows") if isinstance(document, dict) else document
    else:
        with path.open("rb") as lines:
            records = [_parse_json(line, at) for at, line in enumerate(lines, 1) if line.strip()]
    return from_records(records, max_columns)


def _parse_json(text: bytes, first_line: int) -> object:
    try:
        return orjson.loads(text.rstrip())
    except orjson.JSONDecodeError as error:
        raise InvalidTable(
            f"Line {first_line + error.lineno - 1} is not valid JSON: {error.msg}. Send a list "
            "of records or one record on each line, with null for a gap."
        ) from error
