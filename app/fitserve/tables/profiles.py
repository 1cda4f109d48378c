"""Describes a typed column."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from fitserve.errors import quote
from fitserve.schemas.datasets import ColumnProfile, Histogram, LevelCount, StrayValue
from fitserve.scoring.arrays import Array, kernel, reads, writes
from fitserve.scoring.columns import Date, Number, split_words
from fitserve.scoring.dates import to_moment
from fitserve.tables.inference import Typed
from fitserve.tables.levels import count_distinct, count_levels
from fitserve.tables.reading import raw_value

_DATE_NAME = re.compile(r"(?i)dat(e|um)|(day|time|_at|_on)$")
_BINS = 20
_MOST_LEVELS_SHOWN = 20
_TEXTS_SEEN = 2000


def profile_column(name: str, raw: pl.Series, typed: Typed, *, has_types: bool) -> ColumnProfile:
    series, rules = typed.series, typed.rules
    present = series.drop_nulls()
    distinct = count_distinct(present)
    facts: dict[str, Any] = {}
    if isinstance(rules, Number):
        facts = {
            "decimal": rules.decimal,
            "is_grouped": rules.is_grouped,
            "unit": rules.unit or None,
        }
    elif isinstance(rules, Date):
        facts = {"date_format": rules.style or None}
    if series.dtype.is_numeric():
        facts |= _describe_numbers(present, len(series))
    elif series.dtype == pl.Datetime:
        facts |= _describe_dates(present)
    else:
        facts |= _describe_levels(present, distinct)
    strays = typed.strays[:5].tolist()
    return ColumnProfile(
        name=name,
        missing=series.null_count() - len(typed.strays),
        distinct=distinct,
        is_quoted=has_types and raw.dtype == pl.String,
        strays=len(typed.strays),
        stray_examples=[StrayValue(row=row + 1, value=str(raw[row])[:100]) for row in strays],
        respelt=dict(list(typed.respelt.items())[:_MOST_LEVELS_SHOWN]),
        **facts,
    )


def describe_strays(column: ColumnProfile) -> str:
    """Say which rows of a column of numbers or dates hold something else."""
    examples = ", ".join(
        f"{quote(stray.value)} in row {stray.row}" for stray in column.stray_examples
    )
    kind = "numbers" if column.type == "number" else "dates"
    return (
        f"Column {quote(column.name)} holds {kind}, but {column.strays:,} of its values "
        f"cannot be read as such: {examples}."
    )


def warn_of(column: ColumnProfile) -> Iterator[str]:
    """Yield what a user should know about how a column was read."""
    name = quote(column.name)
    if column.strays:
        yield describe_strays(column)
    if column.respelt:
        pairs = (f"{quote(old)} as {quote(new)}" for old, new in list(column.respelt.items())[:5])
        yield f"In column {name}, some spellings were merged: {', '.join(pairs)}."
    ends = (column.min, column.max)
    is_serial = all(isinstance(end, float) and 20_000 < end < 60_000 for end in ends)
    if is_serial and _DATE_NAME.search(column.name):
        yield (
            f"Column {name} was read as numbers, but looks like a spreadsheet's serial dates. "
            "If it is, format it as dates and save the file again."
        )


def _describe_numbers(present: pl.Series, rows: int) -> dict[str, Any]:
    facts: dict[str, Any] = {"type": "number", "is_whole": present.dtype.is_integer()}
    if not len(present):
        return facts
    starts_a_count = (
        facts["is_whole"] and present[0] in (0, 1) and present[-1] == present[0] + rows - 1
    )
    mean = present.mean()
    return facts | {
        "min": present.min(),
        "max": present.max(),
        "mean": mean if np.isfinite(np.float64(mean)) else None,  # type: ignore[arg-type]
        "histogram": _histogram(present),
        "is_row_number": starts_a_count and len(present) == rows and (present.diff() == 1).all(),
    }


def _describe_dates(present: pl.Series) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "type": "datetime",
        "min": raw_value(present.min()),
        "max": raw_value(present.max()),
    }
    if len(present):
        bins = _histogram(present.dt.epoch("s"))
        edges = [
            to_moment(float(edge)).replace(tzinfo=None).isoformat(timespec="seconds")
            for edge in bins.edges
        ]
        facts["histogram"] = Histogram(edges=edges, counts=bins.counts)
    return facts


def _histogram(present: pl.Series) -> Histogram:
    """Count in bins of equal width, each holding its left edge; for few whole numbers, one each."""
    low, high = np.array([present.min(), present.max()], dtype=float).tolist()
    bins = _BINS if low < high else 1
    if present.dtype.is_integer() and high - low < _BINS:
        bins, high = int(high - low) + 1, high + 1
    shares = np.linspace(0, 1, bins + 1)
    width = max(high / bins - low / bins, 1e-300)
    counts = np.zeros(bins, dtype=np.int64)
    for chunk in present.get_chunks():
        _count_in_bins(chunk.cast(pl.Float64).to_numpy(), low / width, width, counts)
    return Histogram(edges=(low * (1 - shares) + high * shares).tolist(), counts=counts.tolist())


@kernel(reads("float64"), "float64", "float64", writes("int64"))
def _count_in_bins(values: Array, first: float, width: float, counts: Array) -> None:
    for value in values:
        place = value / width - first
        counts[int(min(place, len(counts) - 1)) if place > 0 else 0] += 1


def _describe_levels(present: pl.Series, distinct: int) -> dict[str, Any]:
    if present.dtype != pl.Boolean and distinct > max(40, len(present) / 20):
        is_wordy = _is_wordy(present.gather_every(len(present) // _TEXTS_SEEN + 1).to_list())
        if is_wordy or distinct > max(100, 0.7 * len(present)):
            return {"type": "text", "is_wordy": is_wordy}
    levels = [
        LevelCount(level=level, rows=rows)
        for level, rows in count_levels(present, _MOST_LEVELS_SHOWN)
    ]
    return {"type": "boolean" if present.dtype == pl.Boolean else "category", "levels": levels}


def _is_wordy(texts: list[str]) -> bool:
    """Whether texts are several words long, and different ones share most of their words."""
    distinct = set(texts)
    if sum(text.count(" ") for text in distinct) < 1.5 * len(distinct):
        return False
    counts = Counter(word for text in distinct for word in split_words(text)).values()
    telling = [count for count in counts if count < 0.9 * len(distinct)]
    return sum(count for count in telling if count >= 3) > 0.5 * sum(telling)
