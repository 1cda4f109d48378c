"""The options of `/predict` that name a file's columns."""

import gzip
from io import BytesIO

import polars as pl
import pytest

from tests.support.data import FEATURES, customers
from tests.support.server import UNVALIDATED, refusal

MESSY = "Customers\n\ncode;income;age;region\n 007 ;50000,5;40;west\n;;;\n=1+1;61000;;east\n"


def ask(server, model, content, accept="text/csv", **query):
    headers = {"Content-Type": "text/csv", "Accept": accept}
    return server.http.post(f"/predict/{model}", content=content, params=query, headers=headers)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_kept_columns_stay_with_their_rows_as_they_are_spelt(server, churn, pack):
    response = ask(server, churn.name, pack(MESSY.encode()), keep=["code", "income"])

    table = pl.read_csv(response.content, infer_schema=False)
    expected = churn.predict([[50000.5, 40, "west"], [61000, None, "east"]])
    assert table["code", "income"].rows() == [("007", "50000,5"), ("'=1+1", "61000")]
    assert list(map(float, table["probability_Yes"])) == [p[1] for p in expected["probabilities"]]
    assert response.headers["fitserve-threshold"] == "0.5"


def test_a_scored_file_can_be_scored_again_with_all_its_columns(server, churn):
    response = ask(server, churn.name, MESSY.replace("code", "prediction"), keep_all=True)

    table = pl.read_csv(response.content, infer_schema=False)
    assert table["input_prediction"][0] == "007"
    assert set(table["prediction"]) <= {"No", "Yes"}
    assert "kept as 'input_prediction'" in response.headers["fitserve-warnings"]


@pytest.mark.parametrize("kept", [{"keep": "code"}, {"keep_all": True}])
def test_a_shadow_scores_a_file_whose_columns_are_kept(server, name, kept):
    fields = {"target": "spend", "algorithm": "linear", "features": FEATURES}
    for rows in 100, 120:
        server.train(customers(rows), name=name, validation=UNVALIDATED, **fields)
    server.put(f"/models/{name}/traffic", {"shadow": [2]})

    ask(server, name, MESSY, id_column="code", **kept).raise_for_status()

    key = "fitserve_shadow_rows_total", name, "2", "scored"
    assert server.figures_with(*key)[key] == 2


def test_ids_come_from_a_column_of_any_type(server):
    version = server.train(
        customers(100),
        target="spend",
        algorithm="linear",
        features=FEATURES,
        validation=UNVALIDATED,
    )
    floats = customers(2).with_columns(code=pl.Series([8.0, 9.0])).write_ipc_stream(None)

    for content in MESSY, floats.getvalue():
        version.predict_file(content, id_column="code")

    kept = server.http.get(f"/metrics/{version.name}/predictions", params={"format": "parquet"})
    assert set(pl.read_parquet(BytesIO(kept.content))["id"]) == {"007", "=1+1", "8", "9"}


@pytest.mark.parametrize(
    ("content", "query", "message"),
    [
        (MESSY, {"keep": "cod"}, "lacks 'cod'. Did you mean 'code'?"),
        (MESSY, {"id_column": "age"}, "Row 2 of `ids` is"),
        (MESSY, {"id_column": "code", "ids": "1,2"}, "not both"),
        (MESSY, {"keep": "code", "accept": "application/json"}, "need an answer in CSV or Arrow"),
        (MESSY.replace("code", "prediction"), {"keep": "prediction"}, "and so does the answer"),
        ("income,age,region\n", {}, "no rows"),
    ],
)
def test_a_slip_is_named(server, churn, content, query, message):
    assert message in refusal(ask(server, churn.name, content, **query))


def test_json_rows_take_none_of_them(churn):
    assert "are for a file" in refusal(churn.ask([[5e4, 40, "west"]], id_column="age"))


def test_a_semicolon_in_every_row_is_no_separator(server, churn):
    content = "tags,income,age,region\n" + "".join(
        f"a;b;c;d,{n}000,40,west\n" for n in (40, 50, 60)
    )

    table = pl.read_csv(ask(server, churn.name, content, keep="tags").content)

    assert table["tags"].to_list() == ["a;b;c;d"] * 3
