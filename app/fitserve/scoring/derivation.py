"""Columns that a member derives: calendar parts, and scores of levels or words."""

from typing import Literal

import numpy as np

from fitserve.scoring.arrays import Array, Part, kernel, reads, writes
from fitserve.scoring.columns import Category, Column, Number
from fitserve.scoring.dates import MONTHS

CalendarName = Literal["weekday", "month", "hour", "day"]

_LEVELS = {
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "month": [name[:3].title() for name in MONTHS],
    "hour": [str(hour) for hour in range(24)],
}
DAY = 86_400
_PARTS = ("hour", "weekday", "month", "day")
_GAP_KEY = -2.0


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
        values = np.empty((len(X), 1))
        _split_dates(X, self.source, _PARTS.index(self.part), values)
        return values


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
        sums = np.zeros((len(X), len(self.bias)))
        _add_tokens(X, self.source, self.width, self.keys, self.values, sums)
        return self.finish(sums)

    def finish(self, sums: Array) -> Array:
        scores = sums + self.bias
        return scores if self.floor is None else np.log(scores.clip(self.floor))


Derived = Kept | Calendar | Tokens


def token_keys(values: Array) -> Array:
    """Give a gap, which is a token too, a key that no level or word has."""
    return np.nan_to_num(values, nan=_GAP_KEY)


@kernel(reads("float64", 2), "int64", "int64", writes("float64", 2))
def _split_dates(X: Array, source: int, part: int, values: Array) -> None:
    for row in range(len(X)):
        seconds = X[row, source]
        days = seconds // DAY
        # In a calendar whose years begin on 1 March, a leap day is the last of its year.
        of_era = (days + 719_468) % 146_097
        year = (of_era - of_era // 1460 + of_era // 36_524 - of_era // 146_096) // 365
        of_year = of_era - (365 * year + year // 4 - year // 100)
        month = (5 * of_year + 2) // 153
        day = of_year - (153 * month + 2) // 5 + 1
        # 1970 began on a Thursday.
        values[row, 0] = (seconds // 3600 % 24, (days + 3) % 7, (month + 2) % 12, day)[part]


@kernel(
    reads("float64", 2),
    "int64",
    "int64",
    reads("float64"),
    reads("float64", 2),
    writes("float64", 2),
)
def _add_tokens(X: Array, source: int, width: int, keys: Array, values: Array, sums: Array) -> None:
    for row in range(len(X)):
        for token in X[row, source : source + width]:
            key = _GAP_KEY if np.isnan(token) else token
            place = min(np.searchsorted(keys, key), len(keys) - 1)
            for score in range(sums.shape[1] if keys[place] == key else 0):
                sums[row, score] += values[place, score]
