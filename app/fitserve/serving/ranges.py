"""A column's training range, in words."""

from fitserve.evaluation.bands import show_value
from fitserve.scoring.columns import Date, Number


def show_range(column: Number | Date) -> str:
    if column.low is None or column.high is None:
        return "no values"
    ends = (
        f"{end:.0f}"
        if isinstance(column, Number) and 1e5 <= abs(end) < 1e15
        else show_value(column, end)
        for end in (column.low, column.high)
    )
    return " to ".join(dict.fromkeys(ends))
