"""How the card writes values."""

import json
import re
from base64 import b64encode
from collections.abc import Callable
from math import floor, isfinite, log10
from typing import Any

from markupsafe import Markup, escape

from fitserve.schemas.base import LONGEST_TEXT
from fitserve.serving.ranges import show_range

_LONGEST_NAME = 120
_CODE = re.compile(r"`([^`]{1,80})`")
# Control characters, and those that would reverse the text which follows them.
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_UNDEFINED = "\N{EN DASH}"


def bounded(value: object, most: int = _LONGEST_NAME) -> str:
    """Everything that a template prints passes here, so that no text can swell the page."""
    if isinstance(value, Markup):
        return value
    text = str(value).lower() if isinstance(value, bool) else str(value)
    text = text if len(text) <= most else f"{text[: most - 1]}\N{HORIZONTAL ELLIPSIS}"
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def whole(text: str, most: int = LONGEST_TEXT) -> Markup:
    return escape(bounded(text, most))


def prose(text: str) -> Markup:
    """Set one of fitserve's own sentences, in which backticks mark a name."""
    return Markup(_CODE.sub(r"<code>\1</code>", str(whole(text, 1000))))


def number(value: float | None, digits: int = 4) -> str:
    if value is None or not isfinite(value):
        return _UNDEFINED
    text = f"{value + 0.0:.{digits - 1}e}" if value else "0"
    if 1e-4 <= abs(value) < 1e12:
        text = f"{value:,.{max(0, digits - 1 - floor(log10(abs(value))))}f}"
    return text.replace("-", "\N{MINUS SIGN}")


def share(value: float | None) -> str:
    return _UNDEFINED if value is None else f"{value:.3f}"


def percent(value: float) -> str:
    return f"{value:.1%}" if value >= 0.001 else "< 0.1%"


def count(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else number(value, 3)


def counted(value: int, one: str, many: str = "") -> str:
    return f"{value:,} {one if value == 1 else many or one + 's'}"


def interval(ends: tuple[float | None, float | None] | None) -> str:
    return _UNDEFINED if not ends or None in ends else " to ".join(map(number, ends))


def p_value(value: float | None) -> str:
    return "< 0.001" if value is not None and value < 0.001 else share(value)


def setting(value: object) -> Markup:
    if isinstance(value, float):
        value = f"{value:.6g}"
    return whole(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 400)


def image(svg: bytes) -> Markup:
    """As an image, a plot can share neither styles nor ids with the page."""
    return Markup(f"data:image/svg+xml;base64,{b64encode(svg).decode()}")


FILTERS: dict[str, Callable[..., Any]] = {
    one.__name__: one
    for one in (
        whole,
        prose,
        number,
        share,
        percent,
        count,
        counted,
        interval,
        p_value,
        setting,
        image,
        show_range,
    )
}
