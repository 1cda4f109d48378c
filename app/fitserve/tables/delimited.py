"""CSV and its relatives, read as text so that every spelling survives."""

import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import polars as pl

from fitserve.errors import InvalidTable, quote
from fitserve.tables.raw import RawTable, check_names

_SEPARATORS = ",;\t|"
_MAX_FIELD_CHARACTERS = 2**24

csv.field_size_limit(_MAX_FIELD_CHARACTERS)


def read_delimited(path: Path, separator: str | None, max_columns: int) -> RawTable:
    """Read a UTF-8 file with Unix line ends."""
    separator = separator or _find_separator(path)
    start, header = next(_records(path, separator), (0, []))
    if not header:
        raise InvalidTable("The file is empty.")
    names = [name.strip() or f"(column {place})" for place, name in enumerate(header, 1)]
    check_names(names, max_columns)
    try:
        frame = pl.read_csv(
            path,
            separator=separator,
            skip_lines=start - 1,
            schema={str(place): pl.String for place in range(len(names))},
            glob=False,
        )
    except pl.exceptions.PolarsError:
        # Polars refuses a quote inside a field (5" pipe), and names no line for a real fault.
        rows = list(_checked_rows(path, separator))
        frame = pl.DataFrame(rows, [(str(i), pl.String) for i in range(len(names))], orient="row")
    else:
        if frame.to_series(-1).has_nulls():
            # Polars fills a short row with gaps, which would hide a shifted value.
            for _ in _checked_rows(path, separator):
                pass
    frame = frame.select(pl.all().str.strip_chars().replace("", None))
    frame = frame.filter(pl.any_horizontal(pl.all().is_not_null()))
    columns = {
        name: series.alias("")
        for name, given, series in zip(names, header, frame, strict=True)
        if given.strip() or series.count()
    }
    return RawTable(columns, has_types=False)


def _records(path: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each record that is not blank, with the line that it starts on."""
    with path.open(encoding="utf-8", newline="") as file:
        reader = csv.reader(file, delimiter=separator, strict=True)
        line = 1
        try:
            for record in reader:
                if any(map(str.strip, record)):
                    yield line, record
                line = reader.line_num + 1
        except csv.Error as error:
            raise InvalidTable(
                f"Line {line} is not valid CSV ({error}). A quote must close where its field "
                "ends, and one inside a quoted field must be doubled."
            ) from error


def _checked_rows(path: Path, separator: str) -> Iterator[list[str]]:
    records = _records(path, separator)
    start, header = next(records)
    for line, record in records:
        if len(record) != len(header):
            raise InvalidTable(
                f"Line {line} has {len(record)} fields, but the header on line {start} has "
                f"{len(header)}. Correct the line, or set `separator` if it is not "
                f"{quote(separator)}."
            )
        yield record


def _find_separator(path: Path) -> str:
    """Choose the separator that splits the first lines most evenly, and then most finely."""

    def merit(separator: str) -> tuple[bool, float, int]:
        widths: list[int] = []
        try:
            widths.extend(len(record) for _, record in islice(_records(path, separator), 50))
        except InvalidTable:
            widths.append(0)
        if not widths:
            return False, 0, 0
        return widths[0] > 1, widths.count(widths[0]) / len(widths), widths[0]

    return max(_SEPARATORS, key=merit)
