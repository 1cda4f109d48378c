"""CSV and its relatives, read as text so that every spelling survives."""

import csv
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from fitserve.errors import InvalidTable, quote
from fitserve.scoring.spelling import GAP_MARKERS
from fitserve.settings import MIB
from fitserve.tables.header import Head, read_records
from fitserve.tables.raw import LARGE_BYTES, RawTable, check_width, settle

_DECIMAL = re.compile(r"(?!0\d)-?(\d*\.\d+([eE][+-]?\d+)?|\d+)")
# With a point before exactly three digits, a column might be counting thousands.
_SURELY_DECIMAL = re.compile(r"-?(0?\.\d+|\d+\.(\d\d?|\d{4,}))([eE][+-]?\d+)?")
_MANY_COLUMNS = 200


def read_delimited(
    path: Path, head: Head, max_columns: int, scratch: Path, *, spelt: bool
) -> RawTable:
    """Read a UTF-8 file. Unless `spelt`, a large file's plain decimals are parsed on the way."""
    names = [name or f"(column {place})" for place, name in enumerate(head.names, 1)]
    check_width(len(names), max_columns)
    is_large, frame = path.stat().st_size > LARGE_BYTES, None

    def spill(attempt: str) -> Path | None:
        """Polars may go on writing for a moment after a scan has failed, so none shares a file."""
        for earlier in scratch.parent.glob("table-*"):
            earlier.unlink(missing_ok=True)
        return scratch.with_name(f"table-{attempt}") if is_large else None

    if (is_large or len(names) > _MANY_COLUMNS) and not spelt:
        frame = _scan(path, head, spill("typed"), _find_decimals(head))
    if frame is None:
        frame = _scan(path, head, spill("spelt"), set())
    if frame is None:
        # Polars takes strict CSV alone, and names no line for a fault. Python's reader does.
        _rewrite(path, head, scratch.with_name("strict"))
        strict = _open(scratch.with_name("strict"), replace(head, end=0), set())
        frame = settle(strict, spill("strict"))

    keys = {name: str(place) for place, name in enumerate(names)}
    faults = {
        name: f"The header repeats {quote(name)}. Give each column its own name."
        for name, count in Counter(names).items()
        if count > 1
    }
    table = RawTable(frame, keys, head.separator, list(head.notes), faults)
    unnamed = [name for name, given in zip(names, head.names, strict=True) if not given]
    for name, series in table.columns(unnamed).items():
        if not series.str.strip_chars().replace("", None).count():
            del keys[name]
    return table


def count_character(content: bytes, character: str) -> int:
    """Unlike `bytes.count`, this uses vector instructions and frees the GIL."""
    text = np.frombuffer(content, np.uint8)
    pieces = (text[at : at + MIB] for at in range(0, len(text), MIB))
    return sum(int(np.count_nonzero(piece == ord(character))) for piece in pieces)


def _find_decimals(head: Head) -> set[int]:
    columns = (
        [value for value in values if value.casefold() not in GAP_MARKERS]
        for values in zip(*head.rows, strict=True)
    )
    return {
        place
        for place, values in enumerate(columns)
        if head.names[place]
        and all(map(_DECIMAL.fullmatch, values))
        and any(map(_SURELY_DECIMAL.fullmatch, values))
    }


def _open(path: Path, head: Head, decimals: set[int]) -> pl.LazyFrame:
    schema = {str(at): pl.Float64 if at in decimals else pl.String for at in range(len(head.names))}
    markers = {
        str(at): next(
            (row[at] for row in head.rows if row[at] and row[at].casefold() in GAP_MARKERS), "NA"
        )
        for at in decimals
    }
    return pl.scan_csv(
        path,
        has_header=False,
        skip_lines=head.end,
        separator=head.separator,
        schema=schema,
        null_values=markers or None,
        raise_if_empty=False,
        glob=False,
    )


def _scan(path: Path, head: Head, spill: Path | None, decimals: set[int]) -> pl.LazyFrame | None:
    """Return the file's rows, or None unless it is strict CSV with no ragged row."""
    with path.open("rb") as file:
        start = file.read(MIB)
        file.seek(max(0, path.stat().st_size - 4096))
        end = file.read()
    if re.search(rb'\r(?!\n|\Z)|%b +"' % re.escape(head.separator.encode()), start):
        return None
    try:
        frame = settle(_open(path, head, decimals), spill)
    except pl.exceptions.PolarsError:
        return None
    # Polars fills a short row with gaps, which would hide a shifted value. Counting the
    # separators tells such a row from one whose last field is empty.
    rows, gaps = frame.select(pl.len(), pl.last().null_count()).collect().row(0)
    if not gaps:
        return frame
    inside = pl.col(pl.String).str.count_matches(head.separator, literal=True).cast(pl.Int64).sum()
    rows = max(0, rows - max(0, end[len(end.rstrip(b"\r\n")) :].count(b"\n") - 1))
    expected = rows * (len(head.names) - 1)
    expected += sum(series.item() for series in frame.select(inside).collect())
    with path.open("rb") as file:
        for _ in range(head.end):
            file.readline()
        chunks = iter(lambda: file.read(MIB), b"")
        found = sum(count_character(chunk, head.separator) for chunk in chunks)
    return frame.head(rows) if found == expected else None


def _rewrite(path: Path, head: Head, target: Path) -> None:
    width = len(head.names)
    named = max((place + 1 for place, name in enumerate(head.names) if name), default=width)
    with target.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=head.separator, lineterminator="\n")
        for line, fields in read_records(path, head.separator, head.end + 1, blanks=True):
            if not any(map(str.strip, fields)):
                # A blank line is no record, unless the records have only one field.
                if len(fields) < 2 <= width:
                    continue
                fields = [""] * width
            if len(fields) < named or any(map(str.strip, fields[width:])):
                raise InvalidTable(
                    f"Line {line} has {len(fields)} fields, but the header on line {head.line} "
                    f"has {width}. Correct the line, or set `separator` if it is not "
                    f"{quote(head.separator)}."
                )
            writer.writerow((fields + [""] * (width - len(fields)))[:width])
