"""One set of rules reads a value, alone or in a column."""

import math
from datetime import UTC

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fitserve.scoring.columns import UNSEEN, Category, Date, Number
from fitserve.scoring.dates import to_seconds
from fitserve.scoring.derivation import Calendar
from fitserve.tables.reading import read_series

COLUMNS = [
    Number("x"),
    Number("x", is_grouped=True),
    Number("x", decimal=","),
    Number("x", decimal=",", is_grouped=True),
    Date("x"),
    Date("x", "day first"),
    Number("x", unit="%"),
    Category("x", ["1", "01", "NA", "e", "E", "1.5"]),
    Category("x", ["No", "Yes"], has_gaps=True),
]
WORDS = [
    "NA",
    "nan",
    "inf",
    "-Infinity",
    "1e999",
    "yes",
    "2020-02-30",
    "2020-02-29",
    "2020-02-29T10:00+02:00",
    "1/2/2020",
    "2020-02-29 23:59:60",
    "2021-02-29T01:00:00",
]
texts = (
    st.text("0123456789.,+-eE $%", max_size=7)
    | st.sampled_from(WORDS)
    | st.floats().map(repr)
    | st.datetimes().map(str)
)


def read_alone(column, value):
    try:
        return column.read(value), False
    except ValueError:
        return math.nan, True


@settings(max_examples=400)
@given(
    column=st.sampled_from(COLUMNS),
    values=st.one_of(
        st.lists(kind | st.none(), min_size=1, max_size=12)
        for kind in (texts, st.floats(), st.integers(-(2**53), 2**53), st.booleans())
    ),
)
def test_a_column_reads_as_its_values_do(column, values):
    found, failed = read_series(pl.Series(values), column)

    expected, has_failed = zip(*(read_alone(column, value) for value in values), strict=True)
    np.testing.assert_array_equal(found, expected)
    assert failed.tolist() == np.flatnonzero(has_failed).tolist()


@pytest.mark.parametrize(
    ("text", "number"),
    [
        (" 1.5 ", 1.5),
        ("$1,234.50", 1234.5),
        ("-€3", -3),
        ("12%", 12),
        ("1 234,5", 1234.5),
        ("1,5", 1.5),
        (".5e1", 5),
    ],
)
def test_numbers_are_read_as_people_write_them(text, number):
    assert Number("x", low=0, high=50).read(text) == number


@pytest.mark.parametrize("value", ["1,234", "1_000", "inf", "12 apples", "1.2.3", True, [1]])
def test_what_is_not_clearly_a_number_is_refused(value):
    with pytest.raises(ValueError, match="a number"):
        Number("x", low=0, high=9).read(value)


@pytest.mark.parametrize(
    ("levels", "value", "level"),
    [
        (["DSL", "Fiber"], " fiber ", "Fiber"),
        (["020", "060"], 20, "020"),
        (["1", "2"], 2.0, "2"),
        (["No", "Yes"], True, "Yes"),
        (["No", "No internet", "Yes"], False, "No"),
        (["false", "true"], "Y", "true"),
        (["Grvl", "NA"], None, "NA"),
        (["?", "Private"], "", "?"),
        (["007", "07"], 7, None),
        (["ab", "AB"], "Ab", None),
        (["F", "M"], False, None),
        (["12345678901234567890"], "12345678901234567891", None),
    ],
)
def test_a_value_is_the_one_level_that_it_can_mean(levels, value, level):
    assert Category("x", levels).read(value) == (levels.index(level) if level else UNSEEN)


@given(st.datetimes())
def test_a_calendar_part_is_pythons(moment):
    X = np.array([[to_seconds(moment.replace(microsecond=0, tzinfo=UTC))], [np.nan]])
    parts = {"hour": moment.hour, "weekday": moment.weekday(), "month": moment.month - 1}

    for part, expected in (parts | {"day": moment.day}).items():
        assert Calendar(0, part).apply(X)[:, 0] == pytest.approx([expected, np.nan], nan_ok=True)
