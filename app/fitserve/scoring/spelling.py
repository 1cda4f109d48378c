"""How text spells gaps, numbers, words and truth values."""

import math
import re
from typing import Literal
from unicodedata import normalize

import numpy as np

GAP_MARKERS = frozenset(
    {"", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "none", "nil", "missing"}
    | {"?", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}", r"\n"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
TRUTH = {"true": True, "yes": True, "y": True, "t": True}
TRUTH |= {"false": False, "no": False, "n": False, "f": False}

_SIGNS = "$€£¥₹₩₽₺%"
_CURRENCIES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR"
# A unit is a sign, a currency's code, or a short word, but not the ending of an ordinal.
_BEFORE = rf"[{_SIGNS}]|[A-Z]{{1,2}}\$|{_CURRENCIES}"
_AFTER = rf" ?[{_SIGNS}]| [^\d\s.,+-][^\s]{{0,9}}|(?!st|nd|rd|th)[a-z]{{2,4}}"


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    mark = f"[{thousands}' ]"
    whole = rf"[1-9]\d{{0,2}}(?:{mark}\d{{2,3}})*{mark}\d{{3}}|\d+"
    digits = rf"(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    return re.compile(
        rf"(?P<lead>[+(-]?) ?(?P<before>{_BEFORE})? ?(?P<inner>[+(-]?)(?P<digits>{digits})"
        rf"(?P<close>[)-]?)(?P<after>{_AFTER})?(?P<trail>\)?)"
    )


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_PLAIN = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")
_PLAIN |= {
    ord(space): ord(" ") for space in "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
}
# Full-width forms. Unicode's own folding would also read a squared 10 as 102.
_PLAIN |= {code + 0xFEE0: code for code in range(ord("!"), ord("~"))}
_BARE = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}
_IS_NEGATIVE = {"": False, "+": False, "-": True, "()": True}
_LONGEST_NUMBER = 400
MOST_CHARACTERS = 2000
# Polars applies these two to whole columns.
FORMULA = r"^\s*[-=+@]"
HARMLESS = r"^\s*[-+]+[0-9.,]*([eE][-+]?[0-9]+)?\s*$"


def is_gap(text: str) -> bool:
    return text.strip().casefold() in GAP_MARKERS


def parse_quantity(text: str, decimal: str) -> tuple[float, str] | None:
    """Read a finite number and its unit, with thousands apart and a minus in any usual place."""
    if not text.isascii():
        text = text.translate(_PLAIN)
    if len(text) > _LONGEST_NUMBER or not (match := _NUMBERS[decimal].fullmatch(text)):
        return None
    lead, before, inner, digits, close, after, trail = match.groups("")
    is_negative = _IS_NEGATIVE.get(lead + inner + close + trail)
    number = float(digits.translate(_BARE[decimal]))
    if is_negative is None or (before and after) or not math.isfinite(number):
        return None
    return -number if is_negative else number, before or after.strip()


def parse_number(text: str) -> float | None:
    """Read a number that has a decimal point and no unit."""
    quantity = parse_quantity(text, ".")
    return quantity[0] if quantity and not quantity[1] else None


def is_sign(unit: str) -> bool:
    """Whether a unit is a currency or percent sign, and so no part of a code."""
    return unit[-1:] in tuple(_SIGNS)


def spell(value: object) -> str:
    """Write a value as a file would: `true`, `2` for 2.0, and text without its padding."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    if isinstance(value, float) and 1e-30 < abs(value) < 1e30:
        # A float32's 0.1 arrives as 0.10000000149011612.
        single, short = np.float32(value), f"{value:.7g}"
        if float(single) == value and np.float32(short) == single and len(repr(value)) > 15:
            return repr(float(short))
    return str(value).strip().strip("\0")


def as_cell(value: object) -> str:
    """Spell a value so that a spreadsheet does not run a user's text as a formula."""
    text = "" if value is None else spell(value)
    return f"'{text}" if re.match(FORMULA, text) and not re.match(HARMLESS, text) else text


def compose(text: str, form: Literal["NFC", "NFKC"] = "NFC") -> str:
    """Join accents to their letters, but in no long text: a run of them takes quadratic time."""
    return text if len(text) > MOST_CHARACTERS else normalize(form, text)


def fold(text: str) -> str:
    """Return what is left of text without its letter case, spacing and form of accents."""
    return " ".join(compose(text, "NFKC").casefold().split())


def fold_level(text: str) -> str:
    """Fold a level, and drop a full stop after a word."""
    folded = fold(text)
    return folded.removesuffix(".") if len(folded) > 2 and folded[-2].isalpha() else folded
