"""Finds the separator and the header among the first lines of a delimited file."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fitserve.errors import InvalidTable, quote
from fitserve.scoring.dates import parse_date
from fitserve.scoring.spelling import is_gap, parse_quantity

# A record's fields, and the line that it starts on.
Record = tuple[int, list[str]]

_SEPARATORS = ",;\t|"
_RECORDS_SEEN = 200
_MOST_TITLE_LINES = 20
_CHARACTERS_SEEN = 2**20

csv.field_size_limit(2**24)


@dataclass(frozen=True)
class Head:
    separator: str
    line: int
    """The line that the header starts on."""
    end: int
    """The line that it ends on."""
    names: list[str]
    rows: list[list[str]]
    """The first rows below it."""
    notes: list[str]


def read_records(
    path: Path, separator: str, start: int, *, blanks: bool = False
) -> Iterator[Record]:
    """Yield the records from a line on; those with no value only if `blanks`."""
    with path.open(encoding="utf-8-sig") as file:
        lines = islice(file, start - 1, None)
        reader = csv.reader(
            lines, delimiter=separator, skipinitialspace=separator != " ", strict=True
        )
        line = start
        try:
            for record in reader:
                if blanks or any(map(str.strip, record)):
                    yield line, record
                line = start + reader.line_num
        except csv.Error as error:
            raise InvalidTable(
                f"Line {line} is not valid CSV ({error}). A quote must close where its field "
                "ends, and one inside a quoted field must be doubled."
            ) from error


def find_head(path: Path, separator: str | None) -> Head:
    with path.open(encoding="utf-8-sig") as file:
        # Excel reads and writes a first line that names the separator.
        hint = re.fullmatch(r'"?sep=([!#-~\t])"?\n', file.readline(10))
    start = 2 if hint else 1
    candidates = separator or (hint and hint[1]) or _SEPARATORS
    seen = {candidate: _first_records(path, candidate, start) for candidate in candidates}
    separator = max(seen, key=lambda candidate: _merit(seen[candidate]))
    records = seen[separator] or list(islice(read_records(path, separator, start), 1))
    if not records:
        raise InvalidTable("The file is empty.")

    place = _find_header(records)
    line, header = records[place]
    rows = [fields for _, fields in records[place + 1 :] if len(fields) == len(header)]
    notes = []
    if place:
        notes.append(
            f"Line {line} was taken as the header. The text above it, from "
            f"{quote(next(filter(str.strip, records[0][1])))} on, was left out."
        )
    if len(rows) > 2 and (_count_labels(rows[0], rows[1:]) > 1 or _is_dashes(rows[0])):
        raise InvalidTable(
            f"Line {records[place + 1][0]} has no values like those of the rows below, as a "
            "second header or a row of units would. Keep one header line."
        )
    if (
        len(rows) > 1
        and not _count_labels(header, rows)
        and any("." in name for name in header if _is_value(name))
    ):
        notes.append(f"Line {line} was taken as the header, though it looks like a row of data.")
    return Head(
        separator,
        line,
        line + "".join(header).count("\n"),
        [name.strip() for name in header],
        rows,
        notes,
    )


def _first_records(path: Path, separator: str, start: int) -> list[Record]:
    records: list[Record] = []
    size = 0
    try:
        for record in islice(read_records(path, separator, start), _RECORDS_SEEN):
            records.append(record)
            if (size := size + sum(map(len, record[1]))) > _CHARACTERS_SEEN:
                break
    except InvalidTable:
        pass
    return records


def _usual_width(records: list[Record]) -> int:
    return Counter(len(fields) for _, fields in reversed(records)).most_common(1)[0][0]


def _merit(records: list[Record]) -> tuple[bool, float, int]:
    """Rank a separator: by splitting the header, then by how evenly, then by how finely."""
    if not records:
        return False, 0, 0
    widths = [len(fields) for _, fields in records[_find_header(records) :]]
    return widths[0] > 1, widths.count(widths[0]) / len(widths), widths[0]


def _find_header(records: list[Record]) -> int:
    """Return the place of the header: the first record, unless a title stands above it."""
    width = _usual_width(records)
    used = max((_filled(fields) for _, fields in records if len(fields) == width), default=0)
    for place, (line, fields) in enumerate(records[:_MOST_TITLE_LINES]):
        below = [row for _, row in records[place + 1 :] if len(row) == width]
        is_full = len(fields) == width and _filled(fields) > max(1, used / 2)
        is_candidate = place and is_full and below and not any(map(_is_value, fields))
        # Only a clear header displaces the first line: one above numbers, or after a gap.
        if is_candidate and (_count_labels(fields, below) or line > records[place - 1][0] + 1):
            return place
        is_set_apart = place + 1 < len(records) and records[place + 1][0] > line + 1
        is_detail = _filled(fields) <= 2 and (
            is_set_apart or fields[0].strip().endswith(":") or any(map(_is_value, fields))
        )
        is_title = _filled(fields) <= max(1, used / 2) or len(fields) < min(3, width)
        if not (is_title or is_detail or fields[0].startswith("#")):
            break
    return 0


def _is_dashes(fields: list[str]) -> bool:
    return _filled(fields) > 2 and not "".join(fields).strip("- \N{EN DASH}")


def _filled(fields: list[str]) -> int:
    return sum(bool(field.strip()) for field in fields)


def _is_value(text: str) -> bool:
    text = text.strip()
    quantity = parse_quantity(text, ".") or parse_quantity(text, ",")
    return bool((quantity and not quantity[1].isalpha()) or parse_date(text))


def _count_labels(fields: list[str], below: list[list[str]]) -> int:
    """Count the words that stand above columns of numbers; none, if a number stands there too."""
    count = 0
    for place, field in enumerate(fields[:50]):
        values = [row[place] for row in below[:20] if not is_gap(row[place])]
        if values and not is_gap(field) and all(map(_is_value, values)):
            if _is_value(field):
                return 0
            count += 1
    return count
