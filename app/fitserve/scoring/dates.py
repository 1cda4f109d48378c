"""How text spells dates and times. One with no zone is in UTC."""

import re
from datetime import UTC, datetime, timedelta

ISO, DAY_FIRST, MONTH_FIRST = "", "day first", "month first"
MONTHS = ["january", "february", "march", "april", "may", "june", "july", "august"]
MONTHS += ["september", "october", "november", "december"]

_MONTH_OF = {name[:size]: number for number, name in enumerate(MONTHS, 1) for size in (3, 4, 9)}
_DAY, _NAME, _YEAR = r"(\d\d?)(?:st|nd|rd|th)?", r"([a-z]{3,9})\.?", r"(\d{4}|\d\d)"
_TIME = (
    r"(?:(?:t|,? +)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d{1,9})?))? ?([ap]m)?"
    r" ?(?:z|utc|gmt)?(?:([+-])(\d\d):?(\d\d)?)?)?"
)
# Each form, and which of its three parts is the year, the month and the day.
_FORMS = [
    (re.compile(date + _TIME, re.ASCII), order)
    for date, order in (
        (r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", (0, 1, 2)),
        (r"(\d\d?)\. ?(\d\d?)\. ?(\d{4})", (2, 1, 0)),
        (rf"(\d\d?)[-/](\d\d?)[-/]{_YEAR}", None),
        (r"(\d{4})-(\d\d)()", (0, 1, 2)),
        (rf"(){_NAME}[- ](\d{{4}})", (2, 1, 0)),
        (r"(\d\d)\.(\d\d)\.(\d\d)", (2, 1, 0)),
        (rf"(?:[a-z]{{3,9}},? )?{_DAY}\.?[-/ ]?{_NAME}[-/, ]{{0,2}}{_YEAR}", (2, 1, 0)),
        (rf"(?:[a-z]{{3,9}},? )?{_NAME}[-/ ]{_DAY}[-/, ]{{1,2}}{_YEAR}", (2, 0, 1)),
    )
]
_ORDERS = {DAY_FIRST: [(2, 1, 0)], MONTH_FIRST: [(2, 0, 1)]}
# The first and last seconds of the years 1 to 9999.
EARLIEST, LATEST = -62_135_596_800, 253_402_300_799
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_date(text: str, style: str = ISO) -> set[float]:
    """Return each moment that the text can mean, in seconds since 1970.

    `style` is `DAY_FIRST` or `MONTH_FIRST`, which settles 01/02/2020, or a `strptime` format.
    """
    if "%" in style:
        try:
            moment = datetime.strptime(text, style)
            return {to_seconds(moment.replace(tzinfo=moment.tzinfo or UTC))}
        except ValueError:
            day, month = style.find("%d"), style.find("%m")
            style = ISO if min(day, month) < 0 else DAY_FIRST if day < month else MONTH_FIRST
    text = " ".join(text[:100].lower().split())
    for pattern, order in _FORMS:
        if match := pattern.fullmatch(text):
            orders = [order] if order else _ORDERS.get(style) or [(2, 1, 0), (2, 0, 1)]
            parts = match.groups("")
            readings = (_seconds(parts[y], parts[m], parts[d], parts[3:]) for y, m, d in orders)
            return {seconds for seconds in readings if seconds is not None}
    return set()


def to_seconds(moment: datetime) -> float:
    # By way of microseconds, so that it rounds as a whole column does.
    return min((moment - _EPOCH) // timedelta(microseconds=1) / 1e6, LATEST)


def to_moment(seconds: float) -> datetime:
    return _EPOCH + timedelta(seconds=min(max(seconds, EARLIEST), LATEST))


def _seconds(year: str, month: str, day: str, time: tuple[str, ...]) -> float | None:
    hour, minute, second, half, sign, zone_hours, zone_minutes = time
    hours = int(hour or 0)
    if half:
        hours = hours % 12 + 12 * (half == "pm") if hours <= 12 else -1
    # Two digits are a year from 1969 to 2068, as in POSIX.
    years = int(year) if len(year) == 4 else 1969 + (int(year) - 69) % 100
    months = int(month) if month.isdigit() else _MONTH_OF.get(month, 0)
    whole, _, fraction = second.replace(",", ".").partition(".")
    try:
        parts = hours, int(minute or 0), int(whole or 0), int(fraction[:6].ljust(6, "0"))
        moment = datetime(years, months, int(day or 1), *parts, tzinfo=UTC)
        zone = timedelta(hours=int(zone_hours or 0), minutes=int(zone_minutes or 0))
        return to_seconds(moment + zone if sign == "-" else moment - zone)
    except (ValueError, OverflowError):
        return None
