"""Infers each column's type from all of its values, and profiles it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import replace

from fitserve.errors import InvalidTable, quote
from fitserve.schemas.datasets import ColumnProfile, DecimalMark, LevelCount, StrayValue
from fitserve.scoring.arrays import Array
from fitserve.scoring.columns import Column, Date, Number
from fitserve.scoring.spelling import DATE_PATTERN, GAP_MARKERS, NUMBER_PATTERNS, spell
from fitserve.tables.raw import Columns, RawTable
from fitserve.tables.reading import raw_value, read_series

# A column with this share of numbers or dates has that type, and the rest are strays...
_MOSTLY = 0.8
# ...unless it has so few distinct values that they make sense as levels: 0, 1, "2+".
_FEW_LEVELS = 12
_SAMPLE_ROWS = 1000
_LARGEST_EXACT = 2**53
_CODE = r"^0[0-9]+$|^[0-9]{17,}$"


def infer_types(raw: RawTable, decimal: DecimalMark | None) -> tuple[Columns, list[ColumnProfile]]:
    """Return the table with each column in its type, and the columns' profiles."""
    marks = {} if decimal else find_decimal_marks(raw.columns)
    typed, profiles = {}, []
    for name, series in raw.columns.items():
        mark = decimal or marks.get(name, ".")
        if mark is None:
            value = series.filter(series.str.contains(",", literal=True))[0]
            raise InvalidTable(
                f"In column {quote(name)}, the comma of {quote(value)} may mark decimals or "
                "thousands. Say which with `?decimal=,` or `?decimal=.`"
            )
        typed[name], facts = _infer(name, series, mark)
        is_quoted = raw.has_types and series.dtype == pl.String
        profiles.append(_profile(name, typed[name], is_quoted=is_quoted, **facts))
        if profiles[-1].type == "category":
            typed[name] = typed[name].cast(pl.Enum(typed[name].drop_nulls().unique().sort()))
    return typed, profiles


def find_decimal_marks(table: Columns) -> dict[str, DecimalMark | None]:
    """Return the decimal mark of each column of numbers, or None where it cannot be told.

    A column's own values decide, or else the other columns do if they agree. The answer is
    empty if no number has a comma.
    """
    texts = {name: series for name, series in table.items() if series.dtype == pl.String}
    numeric = {
        name: series
        for name, series in texts.items()
        if _looks_like(series, "|".join(NUMBER_PATTERNS.values()))
    }
    commas = {name for name, s in numeric.items() if s.str.contains(",", literal=True).any()}
    if not commas:
        return {}
    own: dict[str, DecimalMark] = {}
    for name, series in numeric.items():
        dot, comma = (series.str.contains(NUMBER_PATTERNS[mark]).sum() for mark in ".,")
        if dot != comma:
            own[name] = "." if dot > comma else ","
    votes = set(own.values())
    agreed = votes.pop() if len(votes) == 1 else None
    return {name: own.get(name, agreed or (None if name in commas else ".")) for name in numeric}


def adapt_decimal_marks(
    columns: Sequence[Column], table: Columns, decimal: DecimalMark | None
) -> list[Column]:
    """Return the columns, reading numbers by this table's own decimal mark where it shows one."""
    marks = {} if decimal else find_decimal_marks(table)
    return [
        replace(column, decimal=mark, is_grouped=True)
        if isinstance(column, Number) and (mark := decimal or marks.get(column.name))
        else column
        for column in columns
    ]


def as_levels(series: pl.Series) -> pl.Series:
    """Return any series as text levels: unpadded, and with one spelling of each yes or no."""
    if series.dtype != pl.String:
        distinct = series.drop_nulls().unique()
        spellings = pl.Series([spell(raw_value(value)) for value in distinct], dtype=pl.String)
        return series.replace_strict(distinct, spellings, default=None, return_dtype=pl.String)
    series = series.str.strip_chars().replace("", None)
    if series.n_unique() > _FEW_LEVELS * 4:
        return series
    commonest: dict[str, str] = {}
    respelt = {}
    for level, _ in count_levels(series):
        if level.casefold() in ("yes", "no", "true", "false"):
            respelt[level] = commonest.setdefault(level.casefold(), level)
    return series.replace(respelt) if len(respelt) > len(commonest) else series


def count_levels(series: pl.Series, most: int | None = None) -> Iterator[tuple[Any, int]]:
    """Yield each value and its count, the commonest first."""
    counts = series.drop_nulls().alias("level").value_counts()
    return counts.sort(["count", "level"], descending=[True, False])[:most].iter_rows()


def _infer(name: str, series: pl.Series, decimal: DecimalMark) -> tuple[pl.Series, dict[str, Any]]:
    if series.dtype.is_integer():
        if (series.cast(pl.Float64).abs() > _LARGEST_EXACT * 10).any():
            return series.cast(pl.String), {}
        return series.cast(pl.Int64), {}
    if series.dtype.is_float():
        values, failed = read_series(series, Number(name))
        return _numbers(values), _strays(series, failed)
    if series.dtype != pl.String:
        return series, {}

    if _looks_like(series, NUMBER_PATTERNS[decimal]) and not series.str.contains(_CODE).any():
        values, failed = read_series(series, Number(name, decimal, is_grouped=True))
        if _is_mostly_read(series, values, failed):
            thousands = "," if decimal == "." else "."
            is_grouped = series.str.contains(f"[0-9][{thousands}][0-9]{{3}}").any()
            facts = {"decimal": decimal, "is_grouped": is_grouped}
            return _numbers(values), facts | _strays(series, failed)
    if _looks_like(series, DATE_PATTERN):
        seconds, failed = read_series(series, Date(name))
        if _is_mostly_read(series, seconds, failed):
            microseconds = pl.Series(np.round(seconds * 1e6), nan_to_null=True).cast(pl.Int64)
            return microseconds.cast(pl.Datetime("us")), _strays(series, failed)
    levels = as_levels(series)
    if levels.n_unique() <= _FEW_LEVELS:
        words = {level.casefold() for level in levels.drop_nulls().unique()} - GAP_MARKERS
        if words and words <= {"true", "false"}:
            truth = {"true": True, "false": False}
            return levels.str.to_lowercase().replace_strict(truth, default=None), {}
    return levels, {}


def _looks_like(series: pl.Series, pattern: str) -> bool:
    """Whether a column is worth reading whole as this kind, judged on rows spread through it."""
    present = series.drop_nulls()
    for step in (len(present) // _SAMPLE_ROWS + 1, 1):
        sample = present.gather_every(step).str.strip_chars()
        sample = sample.filter(~sample.str.to_lowercase().is_in(list(GAP_MARKERS)))
        if len(sample) >= 30 or step == 1:
            break
    return sample.str.contains(pattern).sum() >= max(1, len(sample) / 2)


def _is_mostly_read(series: pl.Series, values: Array, failed: Array) -> bool:
    if not len(failed):
        return True
    read = int(np.count_nonzero(~np.isnan(values)))
    is_rare = len(failed) <= 0.01 * read
    return read >= _MOSTLY * (read + len(failed)) and (is_rare or series.n_unique() > _FEW_LEVELS)


def _numbers(values: Array) -> pl.Series:
    series = pl.Series(values, nan_to_null=True)
    is_whole = ((series == series.round()) & (series.abs() <= _LARGEST_EXACT)).all()
    return series.cast(pl.Int64) if is_whole else series


def _strays(series: pl.Series, failed: Array) -> dict[str, Any]:
    examples = [
        StrayValue(row=row + 1, value=str(series[row])[:100]) for row in failed[:5].tolist()
    ]
    return {"strays": len(failed), "stray_examples": examples}


def _profile(name: str, series: pl.Series, **facts: Any) -> ColumnProfile:
    present = series.drop_nulls()
    distinct = present.n_unique()
    if series.dtype.is_numeric():
        facts |= {"type": "number", "is_whole": series.dtype.is_integer()}
        if len(present):
            facts |= {"min": present.min(), "max": present.max()}
            facts["mean"] = (present.cast(pl.Float64) / len(present)).sum()
            counts_up = facts["is_whole"] and present[0] in (0, 1) and (present.diff() == 1).all()
            facts["is_row_number"] = counts_up and distinct == len(series)
    elif series.dtype == pl.Datetime:
        facts |= {
            "type": "datetime",
            "min": raw_value(present.min()),
            "max": raw_value(present.max()),
        }
    else:
        is_text = distinct > 100 and distinct > len(present) / 2
        facts["type"] = (
            "boolean" if series.dtype == pl.Boolean else "text" if is_text else "category"
        )
        if not is_text:
            counts = count_levels(present, 20)
            facts["levels"] = [LevelCount(level=level, rows=rows) for level, rows in counts]
    missing = series.null_count() - facts.get("strays", 0)
    return ColumnProfile(name=name, missing=missing, distinct=distinct, **facts)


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
