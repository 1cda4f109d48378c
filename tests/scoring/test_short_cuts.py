"""Each quick way to read rows gives what the plain way does, or leaves the rows to it."""

import json
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fitserve.errors import FitserveError
from fitserve.schemas.datasets import ReadOptions
from fitserve.scoring.columns import Category, Number
from fitserve.scoring.reader import Reader
from fitserve.serving.protocols.bodies import parse_with_numbers
from fitserve.serving.protocols.calls import HELPER, Call
from fitserve.settings import Settings
from fitserve.tables.arrow import is_plain_stream
from fitserve.tables.bodies import read_any, read_plain

NUMERIC = Reader([Number("a", low=0, high=1), Number("b", low=0, high=9)])
MIXED = Reader([Number("a", low=0, high=1), Category("b", ["1", "NA", "total", "x", "y, z"])])
readers = st.sampled_from([NUMERIC, MIXED])
good = st.integers(-3, 3) | st.floats(-1e20, 1e20)
odd = st.sampled_from([None, True, "1.50", "1.234", "x", "", np.inf, np.nan, [1], [], 2**70])


def outcome(read, *arguments):
    try:
        found = read(*arguments)
    except FitserveError as error:
        return str(error)
    return found if found is None else (repr((found.X + 0.0).tolist()), list(found.notes))


@pytest.fixture(scope="module")
def limits(tmp_path_factory):
    return Settings(data_dir=tmp_path_factory.mktemp("bodies"))


@settings(max_examples=300)
@given(readers, st.lists(st.lists(good | odd, min_size=2, max_size=2), min_size=1, max_size=3))
def test_many_rows_read_as_each_does_alone(reader, rows):
    alone = [outcome(reader.from_rows, [row]) for row in rows]

    together = outcome(reader.from_rows, rows * 20)

    if errors := [(at, one) for at, one in enumerate(alone, 1) if isinstance(one, str)]:
        assert together == errors[0][1].replace("Row 1", f"Row {errors[0][0]}")
    else:
        assert together[0] == f"[{', '.join([one[0][1:-1] for one in alone] * 20)}]"


@settings(max_examples=500)
@given(
    st.lists(st.lists(good, min_size=2, max_size=2), max_size=2),
    st.lists(
        good | odd | st.lists(good | odd | st.lists(good, max_size=2), max_size=3), max_size=2
    ),
    st.dictionaries(st.sampled_from(["columns", "note"]), odd | st.just("[")),
)
def test_numbers_are_lifted_only_from_json_that_holds_just_that_matrix(rows, strays, others):
    document = {"rows": [[0.123456789, 1]] * 150 + rows + strays} | others
    text = json.dumps(document).encode()
    served = SimpleNamespace(artifact=SimpleNamespace(reader=NUMERIC))
    call = Call(None, served, None, {}, b"", text, HELPER)

    try:
        expected = call.parse_json(text)
    except FitserveError:
        with pytest.raises(FitserveError):
            parse_with_numbers(call, text, "/rows")
        return
    found = parse_with_numbers(call, text, "/rows")

    is_lifted = isinstance(found["rows"], np.ndarray)
    assert is_lifted or strays or others
    if is_lifted:
        assert {type(value) for row in expected["rows"] for value in row} <= {int, float}
        found["rows"] = found["rows"].tolist()
    assert found == expected


FIELDS = ["1", "0.25", "1.234", "1e3", "", " ", " 1", "1 ", "NA", "nan", "inf", "x", "Total", "+1"]
FIELDS += ['"1"', '""', '"y, z"', '"1,5"', ' "x"', '"x\ny"', 'x"', "1;5", "0x1", "1_0", "\xa0"]
fields = st.sampled_from(FIELDS)
common = st.sampled_from(["1", "2"])
lines = st.lists(common | fields, min_size=3, max_size=3) | st.lists(common | fields, max_size=4)


@settings(max_examples=1500)
@given(
    readers, st.lists(lines, min_size=1, max_size=4), st.sampled_from(["\n", "\r\n"]), st.booleans()
)
def test_plain_csv_is_read_as_any_file_is(limits, reader, rows, end, has_last_end):
    body = (end.join(map(",".join, [["b", "a", "c"], *rows])) + end * has_last_end).encode()

    if quick := outcome(read_plain, body, limits, reader):
        assert quick == outcome(read_any, body, ReadOptions(), limits, reader)


@pytest.mark.parametrize("rows", [2, 400])
@pytest.mark.parametrize("dtype", [pl.Float32, pl.Int8, pl.Boolean, pl.String, pl.Categorical])
def test_plain_arrow_is_read_as_any_file_is(limits, dtype, rows):
    column = (
        pl.Series([1, None] * rows)
        .cast(pl.String if dtype == pl.Categorical else dtype)
        .cast(dtype)
    )
    body = (
        pl.DataFrame({"c": 0, "b": column, "A": [0.5, None] * rows})
        .write_ipc_stream(None)
        .getvalue()
    )

    quick = [outcome(read_plain, body, limits, reader) for reader in (NUMERIC, MIXED)]

    assert any(quick)
    for reader, found in zip((NUMERIC, MIXED), quick, strict=True):
        assert found in (None, outcome(read_any, body, ReadOptions(), limits, reader))


def test_a_compressed_stream_is_not_plain():
    table = pl.DataFrame({"a": [0.5] * 100})

    bodies = (
        table.write_ipc_stream(None, compression=way) for way in ("uncompressed", "lz4", "zstd")
    )

    assert [is_plain_stream(body.getvalue()) for body in bodies] == [True, False, False]


def test_a_damaged_stream_never_ends_the_process(limits):
    table = pl.DataFrame({"a": [0.5, None], "b": ["x", "a rather long text"], "c": [[1], []]})
    table = table.with_columns(d=pl.col("b").cast(pl.Categorical))
    outcomes = set()

    for level in (pl.CompatLevel.oldest(), pl.CompatLevel.newest()):
        whole = table.write_ipc_stream(None, compat_level=level).getvalue()
        for at in range(len(whole)):
            for byte in (b"\x01", b"\x7f", b"\xff"):
                outcomes.add(read_plain(whole[:at] + byte + whole[at + 1 :], limits, MIXED) is None)

    assert outcomes == {True, False}
