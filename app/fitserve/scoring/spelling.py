"""How text spells gaps, numbers, dates and truth values."""

import math
import re
from datetime import UTC, datetime

GAP_MARKERS = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "nil"}
    | {"?", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}", r"\n", "missing"}
)
TRUTH = {"true": True, "yes": True, "y": True, "t": True}
TRUTH |= {"false": False, "no": False, "n": False, "f": False}

_MINUS = "\N{MINUS SIGN}"
_UNIT = "[$€£¥₹%]"


def _number_pattern(decimal: str, thousands: str) -> str:
    separator = f"[{thousands}' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
    whole = f"(?:[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+|[0-9]+)"
    digits = f"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    sign = f"[+{_MINUS}-]"
    return rf"^(?:{sign}?(?:{_UNIT}\s?)?|{_UNIT}\s?{sign}){digits}(?:\s?{_UNIT})?$"


# By decimal mark. Polars runs these too, so they keep to the syntax that both engines have.
NUMBER_PATTERNS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
DATE_PATTERN = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:[0-9]{2}.*)?$"

_NUMBERS = {decimal: re.compile(pattern) for decimal, pattern in NUMBER_PATTERNS.items()}
_DATE = re.compile(DATE_PATTERN)
_NOT_OF_A_NUMBER = {decimal: re.compile(f"[^0-9eE+{decimal}-]") for decimal in ".,"}


def is_gap(text: str) -> bool:
    return text.strip().casefold() in GAP_MARKERS


def parse_number(text: str, decimal: str) -> float | None:
    """Read a finite number, without its thousands separators and currency or percent sign."""
    if not _NUMBERS[decimal].match(text):
        return None
    bare = _NOT_OF_A_NUMBER[decimal].sub("", text.replace(_MINUS, "-"))
    number = float(bare.replace(decimal, "."))
    return number if math.isfinite(number) else None


def parse_date(text: str) -> float | None:
    """Read an ISO 8601 date or time as seconds since 1970. One with no zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text) if _DATE.match(text) else None
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None


def spell(value: object) -> str:
    """Write a value as a file would: `true`, `2` for 2.0, and text without its padding."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return str(value).strip()
