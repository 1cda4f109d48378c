"""MLflow's `/invocations`, against fitserve's own answers."""

import json
from io import BytesIO

import pytest

from tests.support.data import FEATURES, customers
from tests.support.server import UNVALIDATED, succeeded

TABLE = customers(300, seed=5).select(FEATURES)


def invoke(version, body, content_type="application/json", **params):
    content = body if isinstance(body, bytes | str) else json.dumps(body)
    return version.server.http.post(
        f"/mlflow/{version.reference}/invocations",
        content=content,
        headers={"Content-Type": content_type},
        params=params,
    )


def test_every_kind_of_payload_gets_the_same_answer(tier):
    turned, parquet = TABLE.select(FEATURES[::-1]), BytesIO()
    TABLE.write_parquet(parquet)
    # MLflow's own client writes a gap as a bare NaN.
    split = {"columns": turned.columns, "data": turned.fill_null(float("nan")).rows()}
    payloads = [
        {"dataframe_split": split | {"index": list(range(len(TABLE)))}},
        {"dataframe_split": {"data": TABLE.rows()}},
        {"dataframe_split": {"data": TABLE.rows(), "columns": [0, 1, 2]}},
        {"dataframe_records": TABLE.to_dicts()},
        *(
            {kind: rows}
            for kind in ("instances", "inputs")
            for rows in (TABLE.to_dicts(), TABLE.rows())
        ),
        {"inputs": turned.to_dict(as_series=False)},
    ]
    files = {"text/csv": TABLE.write_csv(), "application/vnd.apache.parquet": parquet.getvalue()}
    expected, asked = tier.predict(TABLE), {"predict_method": "predict_proba"}

    for payload in payloads:
        assert succeeded(invoke(tier, payload)) == {"predictions": expected["predictions"]}
        assert succeeded(invoke(tier, payload | {"params": asked | {"unknown": 1}})) == {
            "predictions": expected["probabilities"],
            "classes": expected["classes"],
        }
    for kind, content in files.items():
        assert succeeded(invoke(tier, content, kind))["predictions"] == expected["predictions"]
        assert (
            succeeded(invoke(tier, content, kind, **asked))["predictions"]
            == expected["probabilities"]
        )


@pytest.mark.parametrize("rows", [2, 500])
def test_plain_values_are_the_rows_of_a_lone_feature(server, rows):
    fields = {"algorithm": "linear", "features": ["income"], "validation": UNVALIDATED}
    version, table = server.train(customers(), target="spend", **fields), customers(rows)

    answer = succeeded(invoke(version, {"instances": table["income"].to_list()}))

    assert answer["predictions"] == version.predict(table)["predictions"]


def test_nan_inside_text_stays_text(churn):
    answer = succeeded(invoke(churn, '{"inputs": [[NaN, 40, "a \\" NaN"]]}'))

    assert "'a \" NaN' is a level" in answer["warnings"][0]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "one of 'dataframe_split'"),
        ({"inputs": [], "instances": []}, "one of 'dataframe_split'"),
        ({"inputs": []}, "at least one row"),
        ({"dataframe_split": {"rows": []}}, "takes `data`"),
        ({"dataframe_split": {"data": [[1]], "columns": "age"}}, "list of names"),
        ({"dataframe_records": [{"age": 1}]}, "lacks 'income', 'region'"),
        ({"inputs": {"age": [1, 2], "income": [1], "region": ["west"]}}, "'age' has 2"),
        (
            {"inputs": [[1, 2, "west"]], "params": {"predict_method": "predict_proba"}},
            "with classes",
        ),
        ('{"inputs": [[Infinity, 2, "west"]]}', "not valid JSON"),
    ],
)
def test_a_bad_request_is_refused_in_mlflows_form(spend, body, cause):
    response = invoke(spend, body)

    assert (response.status_code, response.json()["error_code"]) == (400, "BAD_REQUEST")
    assert cause in response.json()["message"]


def test_an_unknown_model_does_not_exist(server):
    response = server.http.post("/mlflow/absent/invocations", json={"inputs": [[1]]})

    assert (response.status_code, response.json()["error_code"]) == (404, "RESOURCE_DOES_NOT_EXIST")
