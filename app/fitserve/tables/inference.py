"""Infers a column's type from all of its values."""

import re
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from fitserve.scoring.arrays import Array
from fitserve.scoring.columns import Date, Number
from fitserve.scoring.spelling import GAP_MARKERS, is_sign, parse_quantity
from fitserve.tables.levels import as_enum, as_levels, count_distinct
from fitserve.tables.reading import read_series
from fitserve.tables.styles import Styles, sample_of

# A column with this share of numbers or dates has that type, and the rest are strays...
_MOSTLY = 0.75
# ...unless it has so few distinct values that they make sense as levels: 0, 1, "2+".
_FEW_LEVELS = 12
_LARGEST_EXACT = 2**53
_CODE = r"^\s*(0[0-9]+(\.[0-9]+)?|\+[0-9]{9,}|[0-9]{2,}[eE][0-9]+|[0-9]{17,}|9[0-9]{15})\s*$"
_ADDRESS = re.compile(r"((25[0-5]|2[0-4]\d|1?\d?\d)\.){3}(25[0-5]|2[0-4]\d|1?\d?\d)")


@dataclass(frozen=True)
class Typed:
    series: pl.Series
    rules: Number | Date | None = None
    """How its text was read."""
    strays: Array = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    """The rows, in a column of numbers or dates, that hold something else."""
    respelt: dict[str, str] = field(default_factory=dict)


def infer_type(name: str, series: pl.Series, styles: Styles) -> Typed:
    if series.dtype.is_integer():
        is_code = (series.cast(pl.Float64).abs() >= _LARGEST_EXACT).any()
        return Typed(series.cast(pl.String if is_code else pl.Int64))
    if series.dtype.is_float():
        if series.is_finite().all() and not (series == series.round()).all():
            return Typed(series)
        values, failed = read_series(series, Number(name))
        return Typed(_numbers(values), strays=failed)
    if series.dtype != pl.String:
        return Typed(series)

    if (whole := _plain_whole_numbers(series)) is not None:
        return Typed(whole)
    sample = sample_of(series)
    if date := styles.date(name, series, sample):
        is_repetitive = count_distinct(series.head(100_000)) < len(series) / 100
        seconds, failed = read_series(as_enum(series) if is_repetitive else series, date)
        if _is_mostly_read(series, seconds, failed):
            microseconds = pl.Series(np.round(seconds * 1e6), nan_to_null=True).cast(pl.Int64)
            return Typed(microseconds.cast(pl.Datetime("us")), date, failed)
    # Points between groups of digits would otherwise pass for separators of thousands.
    are_addresses = all(map(_ADDRESS.fullmatch, sample))
    if not are_addresses and (number := styles.number(name, series, sample)):
        values, failed = read_series(series, number)
        numbers = _numbers(values)
        # Among measurements, one value such as 05 is a slip of the pen.
        codes = series.str.contains(_CODE).sum()
        is_code = codes > (0.01 * len(series) if (values % 1 > 0).any() else 0)
        if _is_mostly_read(series, values, failed) and not is_code:
            return Typed(numbers, number, failed)
    levels, respelt = as_levels(series)
    if {text.casefold() for text in sample} <= {"true", "false"}:
        words = {level.casefold() for level in levels.drop_nulls().unique()} - GAP_MARKERS
        if words and words <= {"true", "false"}:
            truth = {"true": True, "false": False}
            return Typed(
                levels.cast(pl.String).str.to_lowercase().replace_strict(truth, default=None)
            )
    return Typed(levels, respelt=respelt)


def _plain_whole_numbers(series: pl.Series) -> pl.Series | None:
    """The commonest case, at a glance: nothing but digits, no code among them, and no date."""
    if series.head(100).cast(pl.Int64, strict=False).count() < series.head(100).count():
        return None
    whole = series.cast(pl.Int64, strict=False)
    if whole.count() < max(1, series.count()) or (whole.abs() >= 10**7).any():
        return None
    return None if (series.str.starts_with("0") & (series.str.len_bytes() > 1)).any() else whole


def _is_mostly_read(series: pl.Series, values: Array, failed: Array) -> bool:
    read = int(np.count_nonzero(~np.isnan(values)))
    if len(failed) <= 0.01 * read:
        return True
    others = series.gather(failed)
    is_varied = series.n_unique() - others.n_unique() > _FEW_LEVELS
    if read >= _MOSTLY * (read + len(failed)):
        return is_varied or others.is_unique().all()
    # Many numbers beside a word such as "unknown", or beside another currency, are no levels.
    amounts = (parse_quantity(text, ".") for text in sample_of(others))
    is_money = all(amount and is_sign(amount[1]) for amount in amounts)
    return is_varied and (is_money or others.n_unique() <= 3)


def _numbers(values: Array) -> pl.Series:
    series = pl.Series(values, nan_to_null=True)
    is_whole = ((series == series.round()) & (series.abs() <= _LARGEST_EXACT)).all()
    return series.cast(pl.Int64) if is_whole else series
