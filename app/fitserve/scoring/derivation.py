"""Columns that a member derives: calendar parts, and scores of levels or words."""

from typing import Literal

import numpy as np

from fitserve.scoring.arrays import Array, Part
from fitserve.scoring.columns import Category, Column, Number
from fitserve.scoring.dates import MONTHS

CalendarName = Literal["weekday", "month", "hour", "day"]

_LEVELS = {
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "month": [name[:3].title() for name in MONTHS],
    "hour": [str(hour) for hour in range(24)],
}
_DAY = 86_400


class Kept(Part):
    """One of the reader's columns, as it is."""

    source: int

    def describe(self, source: Column) -> list[Column]:
        return [source]

    def apply(self, X: Array) -> Array:
        return X[:, self.source, None]


class Calendar(Part):
    """A part of a date, in UTC."""

    source: int
    part: CalendarName

    def describe(self, source: Column) -> list[Column]:
        name = f"{source.name}[{self.part}]"
        return [Category(name, _LEVELS[self.part]) if self.part in _LEVELS else Number(name)]

    def apply(self, X: Array) -> Array:
        seconds = X[:, self.source, None]
        if self.part == "hour":
            return seconds // 3600 % 24
        if self.part == "weekday":
            # 1970 began on a Thursday.
            return (seconds // _DAY + 3) % 7
        days = np.nan_to_num(seconds // _DAY).astype("datetime64[D]")
        months = days.astype("datetime64[M]")
        values = (
            months.astype(np.int64) % 12
            if self.part == "month"
            else (days - months).astype(np.int64) + 1
        )
        return np.where(np.isnan(seconds), np.nan, values)


class Tokens(Part):
    """A score of the target: a bias, plus the value of the row's level or of each of its words."""

    source: int
    width: int
    """How many of the reader's columns, from `source` on, hold the tokens."""
    keys: np.ndarray
    """The known tokens, in order. Any other adds nothing, and so is typical."""
    values: np.ndarray
    """(n_keys, n_scores)"""
    bias: np.ndarray
    floor: float | None = None
    """If set, the score is held above this and its log is taken, to suit a log link."""

    def describe(self, source: Column) -> list[Column]:
        suffixes = [""] if len(self.bias) == 1 else [f" {n + 1}" for n in range(len(self.bias))]
        return [Number(f"{source.name}[score{suffix}]") for suffix in suffixes]

    def find(self, X: Array) -> tuple[Array, Array]:
        """Return each token's place among the keys, and whether it is there."""
        tokens = token_keys(X[:, self.source : self.source + self.width])
        places = np.searchsorted(self.keys, tokens).clip(max=len(self.keys) - 1)
        return places, self.keys[places] == tokens

    def apply(self, X: Array) -> Array:
        places, is_known = self.find(X)
        return self.finish((self.values[places] * is_known[:, :, None]).sum(axis=1))

    def finish(self, sums: Array) -> Array:
        scores = sums + self.bias
        return scores if self.floor is None else np.log(scores.clip(self.floor))


Derived = Kept | Calendar | Tokens


def token_keys(values: Array) -> Array:
    """Give a gap, which is a token too, a key that no level or word has."""
    return np.nan_to_num(values, nan=-2.0)
