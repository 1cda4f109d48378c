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

_SEPARATORS = ",;\t| "
_YEAR = re.compile(r"(19|20)\d\d")
_PLAIN = re.compile(r"-?[0-9.]+([eE][+-]?\d+)?|")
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
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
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


def find_head(path: Path, separator: str | None, header_line: int | None) -> Head:
    with path.open(encoding="utf-8-sig") as file:
        # Excel reads and writes a first line that names the separator.
        hint = re.fullmatch(r'"?sep=([!#-~\t])"?\n', file.readline(10))
    start = header_line or (2 if hint else 1)
    candidates = separator or (hint and hint[1]) or _SEPARATORS
    seen = {candidate: _first_records(path, candidate, start) for candidate in candidates}
    separator = max(seen, key=lambda candidate: _merit(seen[candidate], candidate))
    records = seen[separator] or list(islice(read_records(path, separator, start), 1))
    if not records:
        raise InvalidTable("The file is empty.")

    place = 0 if header_line else _find_header(records)
    line, header = records[place]
    rows = [fields for _, fields in records[place + 1 :] if len(fields) == len(header)]
    notes = []
    if place:
        notes.append(
            f"Line {line} was taken as the header, and the text above it, from "
            f"{quote(next(filter(str.strip, records[0][1])))} on, was left out. `header_line` "
            "chooses another."
        )
    if len(rows) > 2 and _is_dashes(rows[0]):
        raise InvalidTable(
            f"Line {records[place + 1][0]} holds only dashes, as a rule or a row of units would. "
            "Keep one header line."
        )
    values = [name for name in header if _is_value(name)]
    if len(values) == len(header) or (not _count_labels(header, rows) and "." in "".join(values)):
        notes.append(f"Line {line} was taken as the header, though it looks like a row of data.")
    end = line + "".join(header).count("\n")
    return Head(separator, line, end, [name.strip() for name in header], rows, notes)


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


def _merit(records: list[Record], separator: str) -> tuple[bool, float, bool, float]:
    """Rank a separator: by splitting the header, evenly, with no line left out, and finely."""
    if not records:
        return False, 0, False, 0
    place = _find_header(records)
    widths = [len(fields) for _, fields in records[place:]]
    # Spaces separate only a table of numbers, and commas are the likeliest to be just text.
    if separator == " " and not (widths[-1] > 1 and all(map(_PLAIN.fullmatch, records[-1][1]))):
        return False, 0, False, 0
    bias = {",": -1.5, " ": -widths[0]}.get(separator, 0)
    evenness = widths.count(widths[0]) / len(widths)
    return widths[0] > 1, evenness, not place, widths[0] + bias * (widths[0] > 1)


def _find_header(records: list[Record]) -> int:
    """Return the place of the header: the first record, unless a title stands above it."""
    width = _usual_width(records)
    used = max((_filled(fields) for _, fields in records if len(fields) == width), default=0)
    # Whether the lines so far are too sparse to be the header themselves.
    is_sparse = True
    for place, (line, fields) in enumerate(records[:_MOST_TITLE_LINES]):
        below = [row for _, row in records[place + 1 :] if len(row) == width]
        is_full = len(fields) == width and _filled(fields) > max(1, used / 2)
        is_named = place and is_full and below and _are_names(fields)
        if is_named and (is_sparse or _count_labels(fields, below)):
            return place
        is_set_apart = place + 1 < len(records) and records[place + 1][0] > line + 1
        is_detail = _filled(fields) <= 2 and (
            width > 2 or is_set_apart or fields[0].strip().endswith(":")
        )
        is_title = (
            _filled(fields) <= used / 2 or len(fields) == 1 < width or fields[0].startswith("#")
        )
        is_first_cell = bool(fields[0].strip()) or not any(map(str.strip, records[-1][1][:1]))
        is_sparse &= (
            is_first_cell and _filled(fields) < used and (_filled(fields) == 1 or is_set_apart)
        )
        if not (is_title or is_detail):
            break
    return 0


def _are_names(fields: list[str]) -> bool:
    """Whether fields could name columns: they differ, and the only numbers among them are years."""
    names = [field.strip() for field in fields if field.strip()]
    values = [name for name in names if _is_value(name)]
    are_years = len(values) != 1 and not _is_value(names[0]) and all(map(_YEAR.fullmatch, values))
    return are_years and len(set(names)) == len(names)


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
