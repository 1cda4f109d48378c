"""A column's training range, in words."""

from fitserve.evaluation.bands import show_value
from fitserve.scoring.columns import Date, Number


def show_range(column: Number | Date) -> str:
    if column.low is None or column.high is None:
        return "no values"
    # All the digits of a large number, since rounding could put a training row outside the range.
    ends = (
        show_value(column, end) if isinstance(column, Date) else f"{end:.10g}"
        for end in (column.low, column.high)
    )
    return " to ".join(dict.fromkeys(ends))
