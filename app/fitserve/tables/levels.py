"""A column's values as levels, with one spelling for each."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import polars as pl

from fitserve.scoring.spelling import TRUTH, compose, fold_level, spell
from fitserve.tables.reading import raw_value

# Past this, looking for twins would cost more than the column is likely to be worth.
_MOST_LEVELS_COMPARED = 50_000


def as_levels(series: pl.Series) -> tuple[pl.Series, dict[str, str]]:
    """Return the series as unpadded text, and the spellings that gave way to a commoner one."""
    if series.dtype != pl.String:
        distinct = series.drop_nulls().unique()
        spellings = pl.Series([spell(raw_value(value)) for value in distinct], dtype=pl.String)
        return series.replace_strict(distinct, spellings, default=None, return_dtype=pl.String), {}
    if count_distinct(series.head(10 * _MOST_LEVELS_COMPARED)) > _MOST_LEVELS_COMPARED:
        return series.str.strip_chars().str.strip_chars("\0").replace("", None), {}
    coded = as_enum(series)
    spellings_of: dict[str, list[str]] = {}
    for text, _ in count_levels(coded):
        spellings_of.setdefault(fold_level(spell(text)), []).append(text)
    is_truth = all(folded in TRUTH or not folded for folded in spellings_of)
    changes: dict[str, str | None] = {}
    merged = {}
    for folded, texts in spellings_of.items():
        commonest: dict[str, str] = {}
        for text in texts:
            own = spell(text)
            is_word = is_truth or folded == "no" or _is_word(own)
            level = commonest.setdefault("" if is_word else compose(own), own)
            if level != text or not level:
                changes[text] = level or None
            if level != own:
                merged[own] = level
    return series.replace(changes) if changes else coded, merged


def as_enum(series: pl.Series) -> pl.Series:
    """Return text as codes into its sorted values, which are far quicker to count and to read."""
    if isinstance(series.dtype, pl.Enum):
        return series
    # Most columns show all their values early, which saves a pass.
    early = series.cast(pl.Enum(series.head(100_000).drop_nulls().unique().sort()), strict=False)
    if early.null_count() == series.null_count():
        return early
    return series.cast(pl.Enum(series.drop_nulls().unique().sort()))


def count_distinct(series: pl.Series) -> int:
    """Count the distinct values; past 100,000, estimate them to within about 1%."""
    estimate = cast(int, series.to_physical().approx_n_unique() or 0)
    return series.drop_nulls().n_unique() if estimate <= 100_000 else min(estimate, series.count())


def count_levels(series: pl.Series, most: int | None = None) -> Iterator[tuple[Any, int]]:
    """Yield each value and its count, the commonest first."""
    if isinstance(series.dtype, pl.Enum):
        levels = series.dtype.categories
        tally = np.bincount(series.to_physical().drop_nulls().to_numpy(), minlength=len(levels))
        counts = pl.DataFrame({"level": levels, "count": tally})
    else:
        counts = series.drop_nulls().alias("level").value_counts()
    return counts.sort(["count", "level"], descending=[True, False])[:most].iter_rows()


def _is_word(text: str) -> bool:
    """Whether letter case is unlikely to matter in this text, as it may in `Mb` or `xQ7`."""
    words = text.split()
    is_plain = all(
        word in (word.lower(), word.upper(), word.title(), word.capitalize()) for word in words
    )
    return len(text) > 2 and is_plain
