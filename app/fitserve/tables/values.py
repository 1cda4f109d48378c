"""Plain values as one series. The client uses this too, so it must stay light to import."""

from typing import Any

import polars as pl

from fitserve.scoring.spelling import spell


def as_series(values: list[Any], kinds: set[type]) -> pl.Series:
    """`kinds` are the types of the values that are not None. Mixed ones are spelt as text."""
    if kinds == {bool}:
        return pl.Series(values, dtype=pl.Boolean)
    if kinds == {int}:
        return pl.Series(values, dtype=pl.Int128)
    if kinds <= {int, float}:
        return pl.Series(values, dtype=pl.Float64)
    if kinds != {str}:
        values = [None if isinstance(v, list | dict | None) else spell(v) for v in values]
    return pl.Series(values, dtype=pl.String)
