"""Rows of every kind get the answers that the same rows get as JSON, in their own kind."""

import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fitserve.client import FitserveWarning
from fitserve.client.frames import to_frame
from fitserve.errors import InvalidRequest, InvalidRows, InvalidTable
from tests.support.data import FEATURES, customers, public
from tests.support.server import KEY, UNVALIDATED

ROWS = customers(40, seed=3).select("customer_id", *FEATURES)


def shares(version, rows):
    return [row[-1] for row in version.predict(rows)["probabilities"]]


def test_each_kind_of_rows_comes_back_as_that_kind(client, churn, tmp_path):
    ROWS.write_parquet(path := tmp_path / "rows.parquet")
    frame = ROWS.to_pandas().set_axis([7, 7, *range(38)])
    lists = ROWS.select(FEATURES).rows()
    expected = pytest.approx(shares(churn, ROWS))

    def ask(rows, **options):
        return client.predict(churn.name, rows, **options)

    assert ask(frame).index.equals(frame.index)
    assert isinstance(ask(ROWS), pl.DataFrame)
    assert isinstance(ask(np.array(lists, dtype=object)), np.ndarray)
    for rows in (frame, ROWS, path, str(path), path.read_bytes(), np.array(lists, dtype=object)):
        assert list(ask(rows)["probability_Yes"]) == expected
    for answer in ask(ROWS.to_dicts()), ask(lists), ask(ROWS.rows(), columns=ROWS.columns):
        assert [row["probability_Yes"] for row in answer] == expected
    assert ask(ROWS.row(0, named=True)) == ask(ROWS.to_dicts())[0]


@pytest.mark.parametrize(
    ("column", "values"),
    [
        (pd.array([1, None], "Int16"), [1, None]),
        (pd.array([2**60 + 1, None], "UInt64"), [2**60 + 1, None]),
        (pd.array([0.5, None], "Float32"), [0.5, None]),
        (pd.array([True, None], "boolean"), [True, None]),
        (pd.array(["007", None], "string[python]"), ["007", None]),
        (pd.array(["007", None], "string[pyarrow]"), ["007", None]),
        (pd.array([1, None], "int64[pyarrow]"), [1, None]),
        (np.array([0.5, np.nan], "float16"), [0.5, None]),
        (pd.Categorical(["007", None], ["unused", "007"]), ["007", None]),
        (pd.Categorical([3, None]), [3, None]),
        (pd.Categorical([None, None]), [None, None]),
        (pd.cut([1, 9], [0, 5]), ["(0, 5]", None]),
        (pd.PeriodIndex(["2024-01", None], freq="M"), ["2024-01", None]),
        (pd.to_datetime(["2024-01-01", None]).as_unit("s"), [pd.Timestamp("2024-01-01"), None]),
        (
            pd.DatetimeIndex(["2024-01-01 09:00", None], tz="Asia/Tokyo"),
            [pd.Timestamp("2024-01-01"), None],
        ),
        (pd.to_timedelta([1, None], "s"), [pd.Timedelta("1s"), None]),
        (np.array(["007", 7, 2.5, True, np.nan], object), ["007", "7", "2.5", "true", None]),
        (np.array([np.int64(1), Decimal("2.5"), pd.NA, pd.NaT], object), [1, 2.5, None, None]),
        (np.array([date(2024, 1, 31), None], object), ["2024-01-31", None]),
    ],
)
def test_a_pandas_column_keeps_its_values_and_its_gaps(column, values):
    frame = pd.DataFrame({0: pd.Series(column, dtype=column.dtype)})

    assert to_frame(frame)["0"].to_list() == values


def test_a_frames_own_types_train_and_predict(client, name):
    random = np.random.default_rng(0)
    days = random.integers(0, 50, 120)
    frame = pd.DataFrame(
        {
            0: pd.Categorical(np.tile([1, 2, 3], 40)),
            "branch": np.tile(["007", "07"], 60),
            "at": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(days, "D"),
        }
    )
    frame[1] = np.tile([5, 50, 7], 40) + np.tile([0, 100], 60) + days
    job = client.train(frame, name=name, target=1, algorithm="linear", validation=UNVALIDATED)
    rows = frame.assign(at=frame["at"].dt.tz_convert("Asia/Tokyo"), spare=[[1]] * 120)

    answer = client.predict(job, rows, keep=[0, "at"], strict=True)

    types = {one.name: one.type for one in client.version(job).features}
    assert types == {"0": "category", "branch": "category", "at": "datetime"}
    assert list(answer["prediction"]) == pytest.approx(list(frame[1]))
    pd.testing.assert_frame_equal(answer[[0, "at"]], rows[[0, "at"]])


def test_an_ordered_target_gives_the_order_of_the_classes(client, name):
    order = ["low", "mid", "high"]
    table = customers(200).select(*FEATURES, pl.col("tier").cast(pl.Enum([*order, "unused"])))

    for frame in table, table.to_pandas():
        job = client.train(
            frame, name=name, target="tier", algorithm="ordinal", validation=UNVALIDATED
        )

        assert client.version(job).classes == order


@pytest.mark.parametrize(
    ("target", "labels"), [("alarm", [False, True]), ("gear", [2, 10]), ("bin", ["01", "02"])]
)
def test_labels_keep_their_type(client, name, target, labels):
    frame = pl.read_ndjson(public("cases/label_types.jsonl")).to_pandas()
    fields = {"task": "classification", "features": ["load"], "validation": UNVALIDATED}
    with pytest.warns(FitserveWarning, match="Possible leak"):
        job = client.train(frame, name=name, target=target, algorithm="tree", **fields)

    found = client.predict(job, pd.DataFrame({"load": [2, 8]}))["prediction"].tolist()

    assert list(map(repr, found)) == list(map(repr, labels))


def test_every_option_reaches_the_server(client, churn, tier, spend):
    expected = tier.predict(ROWS, top_k=2, interval=0.9, explain=True)

    top = client.predict(tier.name, ROWS.to_pandas(), top_k=2, interval=0.9, explain=True)
    ends = client.predict(spend.name, ROWS, interval=0.8, keep=True, add_version=True)

    assert top["set"].tolist() == expected["sets"]
    assert top["class_2"].tolist() == [row[1]["class"] for row in expected["top"]]
    assert top["contribution_age"].tolist() == [
        row["contributions"]["age"] for row in expected["explanations"]
    ]
    assert (
        list(map(list, ends["low", "high"].rows()))
        == spend.predict(ROWS, interval=0.8)["intervals"]
    )
    assert ends[ROWS.columns].equals(ROWS)
    assert set(ends["fitserve_model"]) == {spend.reference}
    assert set(client.predict(churn.name, ROWS, threshold=0.0)["prediction"]) == {"Yes"}


@pytest.mark.parametrize("kind", [pl.DataFrame.clone, pl.DataFrame.to_pandas])
def test_keeping_all_columns_renames_one_that_the_answer_has(client, churn, kind):
    with pytest.warns(FitserveWarning, match="kept as 'input_prediction'"):
        answer = client.predict(churn.name, kind(ROWS.with_columns(prediction=7)), keep=True)

    assert list(answer["input_prediction"]) == [7] * len(ROWS)
    assert list(answer["prediction"]) == churn.predict(ROWS)["predictions"]


@pytest.mark.parametrize("number", [np.nan, np.float32("inf")])
def test_an_option_that_is_no_finite_number_is_not_dropped(client, churn, number):
    fields = {"name": "never", "target": "churn"}
    for call in (
        lambda: client.promote(churn.reference, threshold=number),
        lambda: client.evaluate(churn.name, customers(), threshold=number),
        lambda: client.predict(churn.name, ROWS, threshold=number),
        lambda: client.train(customers(), **fields, validation={"fraction": number}),
    ):
        with pytest.raises(InvalidRequest, match=r"threshold|fraction"):
            call()


def test_no_rows_get_the_columns_and_their_types(client, tier):
    options = {"top_k": 2, "interval": 0.9, "keep": "customer_id"}

    empty = client.predict(tier.name, ROWS.clear(), ids=[], **options)

    assert empty.schema == client.predict(tier.name, ROWS, **options).schema
    assert empty.is_empty()
    assert client.predict(tier.name, ROWS.to_pandas().head(0)).shape == (0, 4)
    assert client.predict(tier.name, []) == []
    with pytest.raises(InvalidRows, match="lacks 'age'"):
        client.predict(tier.name, ROWS.clear().drop("age"))


def test_a_warning_points_at_the_callers_line(client, churn):
    with pytest.warns(FitserveWarning, match="Row 1, column 'region': 'mars'") as caught:
        client.predict(churn.name, {"income": 5e4, "age": None, "region": "mars"})

    assert [one.filename for one in caught] == [__file__]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS, {"treshold": 0.5}, "Did you mean 'threshold'"),
        (ROWS, {"keep": ["customer"]}, "Did you mean 'customer_id'"),
        (ROWS, {"id_column": "customer"}, "Did you mean 'customer_id'"),
        (ROWS, {"ids": [1]}, "1 values for 40 rows"),
        (ROWS, {"ids": [1.0, np.nan] * 20}, "Row 2 of `ids` is None"),
        (ROWS, {"read": {"decimal": ","}}, "only has an effect on a file"),
        (ROWS, {"columns": FEATURES}, "`columns` has no effect"),
        (ROWS.with_columns(prediction=1), {"keep": "prediction"}, "and so does the answer"),
        (ROWS.with_columns(age=np.inf), {}, "Row 1, column 'age'"),
        (ROWS.to_pandas().assign(region=[["west"]] * 40), {}, "does not hold a single"),
        (ROWS.to_pandas()[["age", "age"]], {}, "repeats 'age'"),
        (ROWS.lazy(), {}, "from this LazyFrame"),
        (np.ones(3), {}, "two dimensions"),
        (np.ones((2, 2)), {}, "3 values in this order: 'income', 'age', 'region'"),
    ],
)
def test_a_slip_is_named(client, churn, rows, options, message):
    with pytest.raises((InvalidRequest, InvalidRows, InvalidTable), match=message):
        client.predict(churn.name, rows, **options)


def test_it_is_light_and_needs_no_pyarrow(server, churn):
    script = f"""
import sys
sys.modules["pyarrow"] = None
import fitserve
assert not {{"httpx", "pydantic"}} & set(sys.modules)
client = fitserve.Client({server.url!r}, {KEY!r})
client.models()
assert not {{"polars", "numpy"}} & set(sys.modules)
client.predict({churn.name!r}, [[5e4, 40, "west"]])
assert not {{"pandas", "numba", "fastapi", "sklearn", "sqlalchemy"}} & set(sys.modules)
import pandas as pd
frame = pd.DataFrame({{"income": [5e4], "age": pd.array([None], "Int64"), "region": ["west"]}})
client.upload(frame)
print(client.predict({churn.name!r}, frame, interval=0.9)["probability_Yes"].item())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    assert [float(result.stdout)] == shares(churn, [[5e4, None, "west"]])
