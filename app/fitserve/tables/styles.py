"""Works out how a column of text writes its numbers or dates, if it holds any."""

from collections import Counter
from functools import cached_property
from typing import cast

import polars as pl
from msgspec.structs import replace

from fitserve.errors import InvalidTable, quote
from fitserve.schemas.datasets import DecimalMark, ReadOptions
from fitserve.scoring.columns import Column, Date, Number
from fitserve.scoring.dates import DAY_FIRST, ISO, MONTH_FIRST, parse_date
from fitserve.scoring.spelling import GAP_MARKERS, is_sign, parse_quantity
from fitserve.tables.raw import RawTable

_SAMPLE_ROWS = 200
_FIRST_ROWS = 1000
# A word beside numbers is their unit only if they take this many values; fewer are levels.
_FEWEST_AMOUNTS = 4
_EITHER_MARK = r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"
_EITHER_YEAR = r"^\s*\d\d-(0\d|1[0-2])-([0-2]\d|3[01])\b"
_EITHER_ORDER = r"^\s*(0?[1-9]|1[0-2])[-/](0?[1-9]|1[0-2])[-/]"


def sample_of(series: pl.Series) -> list[str]:
    """Return values from all through a column of text, without its gaps."""
    present = series.drop_nulls()
    for step in (len(present) // _SAMPLE_ROWS + 1, 1):
        values = present.gather_every(step).str.strip_chars()
        values = values.filter(~values.str.to_lowercase().is_in(list(GAP_MARKERS)))
        if len(values) >= 30 or step == 1:
            break
    return values.gather_every(len(values) // (2 * _SAMPLE_ROWS) + 1).to_list()


class Styles:
    """A column's own values decide its style. Where they cannot, the other columns do."""

    def __init__(self, options: ReadOptions, table: RawTable) -> None:
        self._options, self._table = options, table

    def number(self, name: str, series: pl.Series, sample: list[str]) -> Number | None:
        """Return the rules for a column that looks like numbers."""
        quantities = _quantities(sample)
        if not quantities or len(quantities) < len(sample) / 2:
            return None
        unit, count = Counter(unit for _, unit in quantities).most_common(1)[0]
        is_word = unit and not is_sign(unit)
        if is_word and (count < 0.8 * len(sample) or len(set(quantities)) < _FEWEST_AMOUNTS):
            return None
        has_commas = series.str.contains(",", literal=True).any()
        decimal = self._options.decimal
        if decimal is None and (has_commas or _shown_decimal(sample) is None):
            decimal = self._decimal_of(name, series, unit, has_fallback=False)
        is_grouped = series.str.contains(r"\d\.\d{3}").any() if decimal == "," else has_commas
        return Number(name, decimal or ".", bool(is_grouped), unit)

    def date(self, name: str, series: pl.Series, sample: list[str]) -> Date | None:
        """Return the rules for a column that looks like dates."""
        given = self._options.date_format or ISO
        if not sample or sum(bool(parse_date(text, given)) for text in sample) < len(sample) / 2:
            return None
        if not given and series.drop_nulls().str.contains(_EITHER_YEAR).all():
            raise InvalidTable(
                f"In column {quote(name)}, {quote(sample[0])} may have the year first or last. "
                "Say which with `date_format`, such as `%y-%m-%d` or `%d-%m-%y`."
            )
        if given or (style := self._order_of(series)):
            return Date(name, given or style)
        for text in series.filter(series.str.contains(_EITHER_ORDER)).unique(maintain_order=True):
            if len(parse_date(text)) > 1:
                raise InvalidTable(
                    f"In column {quote(name)}, {quote(text)} may have the day or the month first. "
                    "Say which with `date_format`: `%d/%m/%Y` or `%m/%d/%Y`."
                )
        return Date(name)

    def adapt(self, column: Column, series: pl.Series) -> Column:
        """Return a version's column, reading by this table's own style where it shows one."""
        if series.dtype != pl.String:
            return column
        if isinstance(column, Date):
            # An order that training settled holds, so that no other row can change a date.
            style = self._options.date_format or column.style or self._order_of(series)
            return replace(column, style=style)
        if not isinstance(column, Number):
            return column
        decimal = self._options.decimal or self._decimal_of(
            column.name, series, column.unit, has_fallback=True
        )
        if (
            decimal not in (None, column.decimal, self._options.decimal)
            and series.str.contains(_EITHER_MARK).any()
        ):
            self._table.notes.append(
                f"Column {quote(column.name)} was read with the decimal mark {quote(decimal)}, "
                "which this file uses and the training table did not."
            )
        return replace(column, decimal=decimal, is_grouped=True) if decimal else column

    def _decimal_of(
        self, name: str, series: pl.Series, unit: str, *, has_fallback: bool
    ) -> DecimalMark | None:
        """Return the mark, if anything shows it. Refuse a column that is in doubt."""
        is_marked, is_unsure = series.str.contains("[.,]"), series.str.contains(_EITHER_MARK)
        if own := _shown_decimal(sample_of(series.filter(is_marked & ~is_unsure))):
            return own
        if not len(unsure := series.filter(is_unsure)):
            return None
        mark, other = (",", ".") if "," in unsure[0] else (".", ",")
        # Semicolons go with decimal commas. Elsewhere a point is a decimal one until doubted.
        is_european = self._table.separator == ";"
        agreed = self._agreed_decimal
        if agreed and (mark == "," or agreed == "." or self._table.separator != ","):
            return agreed
        if not agreed and mark == "." and not is_european:
            return None
        # Amounts of money seldom have three decimals; nor do 950, 1,200 and 13,000 together.
        is_mixed = len(unsure) >= 3 and len(unsure) < series.count()
        if (
            not agreed
            and (mark == ".") == is_european
            and (is_mixed or (is_sign(unit) and unit != "%"))
        ):
            return cast(DecimalMark, other)
        if has_fallback and not agreed:
            return None
        raise InvalidTable(
            f"In column {quote(name)}, the {quote(mark)} of {quote(unsure[0])} may mark "
            "decimals or thousands. Give the decimal mark: `?decimal=,` or `?decimal=.`"
        )

    def _order_of(self, series: pl.Series) -> str:
        numeric = series.filter(series.str.contains(r"^\s*\d\d?[-/]"))
        own = _shown_order(sample_of(numeric.filter(~numeric.str.contains(_EITHER_ORDER))))
        return own or (self._agreed_order if len(numeric) else ISO)

    @cached_property
    def _samples(self) -> list[list[str]]:
        readable = [name for name in self._table.keys if name not in self._table.faults]
        columns = self._table.columns(readable, _FIRST_ROWS).values()
        return [
            sample_of(series.cast(pl.String))
            for series in columns
            if series.dtype in (pl.String, pl.Float64)
        ]

    @cached_property
    def _agreed_decimal(self) -> DecimalMark | None:
        numeric = (
            sample for sample in self._samples if len(_quantities(sample)) >= 0.8 * len(sample)
        )
        votes = set(map(_shown_decimal, numeric)) - {None}
        return votes.pop() if len(votes) == 1 else None

    @cached_property
    def _agreed_order(self) -> str:
        votes = set(map(_shown_order, self._samples)) - {ISO}
        return votes.pop() if len(votes) == 1 else ISO


def _quantities(sample: list[str]) -> list[tuple[float, str]]:
    counts = Counter(sample)
    found = (
        (parse_quantity(text, ".") or parse_quantity(text, ","), n) for text, n in counts.items()
    )
    return [quantity for quantity, n in found if quantity for _ in range(n)]


def _shown_decimal(sample: list[str]) -> DecimalMark | None:
    marked = [text for text in sample if "." in text or "," in text]
    dot, comma = (sum(bool(parse_quantity(text, mark)) for text in marked) for mark in ".,")
    return None if dot == comma else "." if dot > comma else ","


def _shown_order(sample: list[str]) -> str:
    day, month = (
        sum(bool(parse_date(text, style)) for text in sample) for style in (DAY_FIRST, MONTH_FIRST)
    )
    return ISO if day == month else DAY_FIRST if day > month else MONTH_FIRST
