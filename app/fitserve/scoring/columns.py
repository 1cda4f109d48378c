"""The rules that read one raw value, in training and in prediction alike.

Every value becomes a float: a number itself, a date its seconds since 1970, a level its index,
and a gap NaN. A value that cannot be read raises `ValueError`, which says what was expected.
"""

import re
from collections.abc import Hashable, Iterator
from decimal import Decimal
from functools import cached_property
from math import isfinite, nan

from fitserve.scoring.arrays import Part
from fitserve.scoring.spelling import TRUTH, is_gap, parse_date, parse_number, spell

UNSEEN = -1.0
_PLAIN_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]*)?")


class Number(Part):
    name: str
    decimal: str = "."
    is_grouped: bool = False
    gap_words: list[str] = []
    low: float | None = None
    high: float | None = None

    def read(self, value: object) -> float:
        if type(value) is float or type(value) is int:
            if isfinite(value) or value != value:
                return value
        elif value is None:
            return nan
        elif isinstance(value, str):
            return self._read_text(value.strip())
        elif isinstance(value, bool) and (self.low, self.high) == (0, 1):
            return float(value)
        raise ValueError("a number")

    def _read_text(self, text: str) -> float:
        own = parse_number(text, self.decimal)
        if own is not None and (self.is_grouped or self.decimal in text):
            return own
        other = parse_number(text, "," if self.decimal == "." else ".")
        if own is not None and other not in (None, own):
            raise ValueError("a number with a clear decimal mark: this one can be read in two ways")
        if (number := other if own is None else own) is not None:
            return number
        if is_gap(text) or text in self.gap_words:
            return nan
        raise ValueError("a number")


class Date(Part):
    name: str
    gap_words: list[str] = []
    low: float | None = None
    high: float | None = None

    def read(self, value: object) -> float:
        if isinstance(value, str):
            if (seconds := parse_date(value.strip())) is not None:
                return seconds
            if is_gap(value) or value.strip() in self.gap_words:
                return nan
        elif value is None:
            return nan
        raise ValueError("a date such as 2027-01-31 or 2027-01-31T09:30:00Z")


class Category(Part):
    name: str
    levels: list[str]
    has_gaps: bool = False

    def read(self, value: object) -> float:
        if type(value) is str and (index := self._indices.get(value)) is not None:
            return index
        if isinstance(value, list | dict):
            raise ValueError("a single value")
        text = "" if value is None else spell(value)
        if (index := self._indices.get(text)) is not None:
            return index
        if is_gap(text) and (self.has_gaps or not text):
            return nan if self.has_gaps else self._by_meaning.get(None, nan)
        matches = (self._by_meaning.get(meaning) for meaning in _meanings(text))
        return next((index for index in matches if index is not None), UNSEEN)

    @cached_property
    def _indices(self) -> dict[str, float]:
        return {level: float(index) for index, level in enumerate(self.levels)}

    @cached_property
    def _by_meaning(self) -> dict[Hashable, float]:
        """The level of each meaning that one level alone has."""
        owners: dict[Hashable, list[float]] = {}
        for level, index in self._indices.items():
            for meaning in _meanings(level):
                owners.setdefault(meaning, []).append(index)
        if not all(_truth(level) is not None or is_gap(level) for level in self.levels):
            # Among other levels, `F` may be a sex, `N` a direction and `1` a count.
            for truth in (True, False):
                found = owners.get(("truth", truth), [])
                found[:] = [index for index in found if len(self.levels[int(index)]) > 1]
        return {meaning: found[0] for meaning, found in owners.items() if len(found) == 1}


def _meanings(text: str) -> Iterator[Hashable]:
    """Yield what a spelling may stand for, the most literal first. `None` stands for a gap."""
    folded = text.casefold()
    yield folded
    if is_gap(text):
        yield None
    if (truth := _truth(text)) is not None:
        yield "truth", truth
    if _PLAIN_NUMBER.fullmatch(text):
        # Exactly, since long codes differ only past a float's last digit.
        yield Decimal(text)


def _truth(text: str) -> bool | None:
    return text == "1" if text in ("0", "1") else TRUTH.get(text.casefold())


Column = Number | Date | Category
