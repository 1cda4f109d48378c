"""Learns from a dataset how each of its columns is to be read."""

import numpy as np
import polars as pl

from fitserve.errors import InvalidRows, quote, quote_all
from fitserve.schemas.datasets import ColumnProfile, ColumnType
from fitserve.scoring.artifact import Label
from fitserve.scoring.columns import Category, Column, Date, Number, Word, split_words
from fitserve.scoring.dates import ISO
from fitserve.scoring.spelling import parse_number, spell
from fitserve.tables.levels import as_levels
from fitserve.tables.reading import raw_value, read_series


def learn_column(
    profile: ColumnProfile, kind: ColumnType, series: pl.Series, warnings: list[str]
) -> Column:
    """Return the column's reading rules. Words in a column that `types` made numeric are gaps."""
    name = profile.name
    if kind not in ("number", "datetime"):
        # The typed table holds a category as levels already.
        levels = series.unique() if profile.type == "category" else as_levels(series)[0].unique()
        distinct = levels.drop_nulls().to_list()
        return Category(name, sorted(distinct, key=_natural_order), has_gaps=levels.has_nulls())
    column: Number | Date = Date(name, profile.date_format or ISO)
    if kind == "number":
        column = Number(name, profile.decimal, profile.is_grouped, profile.unit or "")
    if profile.strays or profile.type != kind:
        values, failed = read_series(series, column)
        words = sorted({spell(raw_value(value)) for value in series.gather(failed).unique()})
        if len(failed) > np.count_nonzero(~np.isnan(values)):
            held = quote_all(words, most=5)
            raise InvalidRows(f"Column {quote(name)} cannot be read as a {kind}: it holds {held}.")
        if words:
            column.gap_words = words
            warnings.append(
                f"{len(failed):,} values of {quote(name)} were read as gaps: {quote_all(words)}."
            )
    return column


def learn_words(name: str, series: pl.Series) -> list[Word]:
    """Return a column for each word of the longest texts."""
    texts = series.cast(pl.String).drop_nulls()
    longest = texts.gather(texts.str.len_chars().arg_sort(descending=True)[:100])
    return [
        Word(name, place)
        for place in range(max((len(split_words(text)) for text in longest), default=0) + 2)
    ]


def label_levels(profile: ColumnProfile, levels: list[str]) -> dict[str, Label]:
    """Return a target's levels in sorted order, each with its label in the type that it had."""
    if profile.type == "boolean" and not profile.is_quoted:
        return {level: level.casefold() == "true" for level in sorted(levels, key=str.casefold)}
    if profile.type != "number":
        return {level: level for level in sorted(levels)}
    numbers = {parse_number(level): level for level in levels}
    if profile.is_quoted or None in numbers or len(numbers) < len(levels):
        return {level: level for level in levels}
    return {
        level: int(number) if number.is_integer() and -(2**63) <= number < 2**63 else number
        for number, level in numbers.items()
        if number is not None
    }


def _natural_order(level: str) -> tuple[float, str]:
    number = parse_number(level)
    return np.inf if number is None else number, level
