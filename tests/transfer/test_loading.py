"""`fitserve.scoring.load` answers as the server does."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from pytest import approx

from fitserve.errors import InvalidModelFile, InvalidRequest, InvalidRows
from fitserve.scoring import load
from tests.support.data import customers
from tests.support.model_files import Opened


@pytest.fixture(scope="module")
def frame(table):
    odd = pl.DataFrame({"region": ["mars", None], "income": [1e7, None], "years": [1.0, 1.0]})
    return pl.concat([odd, table.head(70)], how="diagonal")


def check(answer, served):
    assert np.array(answer.predictions).tolist() == served["predictions"]
    assert answer.warnings == served["warnings"]
    probabilities = answer.probabilities
    assert served.get("probabilities") == (
        None if probabilities is None else probabilities.tolist()
    )


def test_rows_in_every_form_get_the_servers_answer(versions, files, frame):
    for name, version in versions.items():
        model, served = load(files[name]), version.predict(frame.cast({"joined": str}))
        own = frame.select(model.columns)
        arrays = {column.name: column.to_numpy() for column in frame}

        assert len(served["warnings"]) == 2
        assert model.classes == served.get("classes")
        for rows in (frame, frame.to_dicts(), frame.to_dict(as_series=False), arrays, own.rows()):
            check(model.predict(rows), served)


def test_intervals_and_explanations_are_the_servers(versions, files, frame):
    rows, options = frame.head(3), {"interval": 0.8, "explain": True}
    for name, version in versions.items():
        served = version.predict(rows.cast({"joined": str}), **options)

        answer = load(files[name]).predict(rows, **options)

        assert np.array(answer.intervals).tolist() == served.get("intervals")
        assert answer.sets == served.get("sets")
        # The last bits of a matrix product depend on how its rows fall among the threads.
        assert answer.explanations == json.loads(
            json.dumps(served["explanations"]), parse_float=lambda text: approx(float(text), 1e-10)
        )


def test_options_are_checked_but_rows_are_not_limited(files, frame, monkeypatch):
    model, rows = load(files["logistic"]), frame.tail(3)
    monkeypatch.setattr("fitserve.scoring.answers.MOST_PROBABILITIES", 1)
    monkeypatch.setattr("fitserve.scoring.answers._MOST_CONTRIBUTIONS", 1)

    assert model.predict(rows, threshold=0, explain=True).predictions == ["Yes"] * 3
    with pytest.raises(InvalidRequest, match="`interval` is 90"):
        model.predict(rows, interval=90)
    with pytest.raises(InvalidRows, match="mars"):
        model.predict(frame, strict=True)


def test_a_pandas_frame_may_have_gaps_of_any_kind(versions, files, frame):
    pandas = pytest.importorskip("pandas")
    plain = pandas.DataFrame(frame.to_dict(as_series=False))
    model, served = (
        load(files["boosting"]),
        versions["boosting"].predict(frame.cast({"joined": str})),
    )

    for rows in (plain, plain.astype({"region": "category", "age": "Int64", "note": "string"})):
        check(model.predict(rows), served)
    check(model.predict(plain[model.columns].to_numpy()), served)


def test_a_model_of_numbers_takes_a_matrix(server):
    rows = customers().select("income", "age")
    fields = {"features": rows.columns, "validation": {"method": "none"}}
    version = server.train(customers(), target="spend", algorithm="linear", **fields)
    model = load(version.export())

    check(model.predict(rows.to_numpy()), version.predict(rows))
    check(model.predict(rows.select("age", "income")), version.predict(rows))


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        ([], "at least one row"),
        (np.zeros(3), "at least one row"),
        ([{"income": 1}], "lacks 'age', 'region'"),
        ({"income": 1, "age": 2, "region": "west"}, "records in a list"),
        ({"income": [1], "age": [2, 3], "region": ["west"]}, "same number of values"),
        ([["much", 40, "west"]], "Row 1, column 'income'"),
    ],
)
def test_bad_rows_are_named(files, rows, fault):
    with pytest.raises(InvalidRows, match=fault):
        load(files["logistic"]).predict(rows)


def test_a_file_is_always_checked(files):
    opened = Opened(files["forest"])
    opened.array("trees", "left")[0] = 10**6

    with pytest.raises(InvalidModelFile):
        load(opened.close())


def test_it_loads_no_server_and_no_training_library(files, tmp_path):
    (tmp_path / "churn.fitserve").write_bytes(files["logistic"])
    script = """
import sys
from fitserve.scoring import load
print(*load("churn.fitserve").predict([[90_000, 70, "south"]]).predictions)
print(*{"fastapi", "lightgbm", "pandas", "polars", "sklearn", "sqlalchemy"} & set(sys.modules))
"""

    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

    assert output.split() == ["Yes"]
