"""The rules that read one raw value, in training and in prediction alike.

Every value becomes a float: a number itself, a date its seconds since 1970, a level its index,
and a gap NaN. A value that cannot be read raises `ValueError`, which says what was expected.
"""

import re
from collections.abc import Hashable, Iterator, Sequence
from decimal import Decimal
from functools import cached_property, lru_cache
from math import isfinite, nan
from zlib import crc32

from fitserve.scoring.arrays import Part
from fitserve.scoring.dates import ISO, parse_date
from fitserve.scoring.spelling import (
    MOST_CHARACTERS,
    TRUTH,
    compose,
    fold,
    fold_level,
    is_gap,
    is_sign,
    parse_quantity,
    spell,
)

UNSEEN = -1.0
NO_WORD = -1.0
MOST_WORDS = 48
_PLAIN_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]*)?")
# One that no other decimal mark could read as thousands.
_SURE_NUMBER = re.compile(r"-?[0-9]{1,20}(\.([0-9]{1,2}|[0-9]{4,20}))?")
_NESTED = (list, dict)
_WORD = re.compile(r"\w+")


class Number(Part):
    name: str
    decimal: str = "."
    is_grouped: bool = False
    unit: str = ""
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
            if self.decimal == "." and self.unit != "%" and _SURE_NUMBER.fullmatch(value):
                return float(value)
            return self._read_text(spell(value))
        elif isinstance(value, bool) and (self.low, self.high) == (0, 1):
            return float(value)
        raise ValueError("a number")

    def _read_text(self, text: str) -> float:
        quantity = parse_quantity(text, self.decimal)
        if not (quantity and (self.is_grouped or self.decimal in text)):
            other = parse_quantity(text, "," if self.decimal == "." else ".")
            if quantity and other not in (None, quantity):
                raise ValueError("a number with a clear decimal mark: it can be read in two ways")
            quantity = quantity or other
        if is_gap(text) or text in self.gap_words:
            return nan
        if quantity is None:
            raise ValueError("a number")
        number, unit = quantity
        if "%" in (unit, self.unit):
            return self._read_share(number, unit)
        if unit in ("", self.unit) or (not self.unit and is_sign(unit)):
            return number
        raise ValueError(f"a number in {self.unit}" if self.unit else "a number without a unit")

    def _read_share(self, number: float, unit: str) -> float:
        """12% is 0.12, as in a spreadsheet, unless training counted in points without the sign."""
        size = 0 if self.unit else max(abs(self.low or 0), abs(self.high or 0))
        if unit == "%" and self.unit in ("", "%") and size <= 2:
            return float(Decimal(repr(number)).scaleb(-2))
        if (unit == "%" and size >= 10) or (not unit and abs(number) <= 1):
            return number
        raise ValueError("a number on this column's scale: it may be a share or a percentage")


class Date(Part):
    name: str
    style: str = ISO
    gap_words: list[str] = []
    low: float | None = None
    high: float | None = None

    def read(self, value: object) -> float:
        text = spell(value) if type(value) is str else _spell_single(value)
        readings = parse_date(text, self.style)
        if len(readings) == 1:
            return readings.pop()
        if readings:
            raise ValueError(
                "a clear date, since the day or the month may be first: use 2027-01-31"
            )
        if is_gap(text) or text in self.gap_words:
            return nan
        raise ValueError("a date such as 2027-01-31 or 2027-01-31T09:30:00Z")


class Word(Part):
    """The hash of a text's first, second or later distinct word. A text has a run of these."""

    name: str
    place: int

    def read(self, value: object) -> float:
        hashes = hash_words(_spell_single(value)[:MOST_CHARACTERS])
        return hashes[self.place] if self.place < len(hashes) else NO_WORD


def split_words(text: str) -> list[str]:
    return list(dict.fromkeys(_WORD.findall(fold(text[:MOST_CHARACTERS]))))[:MOST_WORDS]


@lru_cache(maxsize=16)
def hash_words(text: str) -> tuple[float, ...]:
    return tuple(float(crc32(word.encode())) for word in split_words(text))


class Category(Part):
    name: str
    levels: list[str]
    has_gaps: bool = False

    def read(self, value: object) -> float:
        if type(value) is str and (index := self._indices.get(value)) is not None:
            return index
        text = _spell_single(value)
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


def _spell_single(value: object) -> str:
    if isinstance(value, _NESTED):
        raise ValueError("a single value")
    return "" if value is None else spell(value)


def _meanings(text: str) -> Iterator[Hashable]:
    """Yield what a spelling may stand for, the most literal first. `None` stands for a gap."""
    yield "accents", compose(text)
    yield fold_level(text)
    if is_gap(text):
        yield None
    if (truth := _truth(text)) is not None:
        yield "truth", truth
    if _PLAIN_NUMBER.fullmatch(text):
        # Exactly, since long codes differ only past a float's last digit.
        yield Decimal(text)
    elif len(moments := parse_date(text)) == 1:
        yield "date", *moments


def _truth(text: str) -> bool | None:
    return text == "1" if text in ("0", "1") else TRUTH.get(text.casefold())


Column = Number | Date | Category | Word


def spans(columns: Sequence[Column]) -> dict[str, slice]:
    """Return where each name's columns are: a run for a text, and one for any other."""
    found: dict[str, slice] = {}
    for place, column in enumerate(columns):
        found[column.name] = slice(found.get(column.name, slice(place, None)).start, place + 1)
    return found
