"""Answers as CSV and Arrow, at once and from a batch job."""

import json
from io import BytesIO

import numpy as np
import polars as pl
import pytest
from pytest import approx

from tests.support.data import FEATURES, customers
from tests.support.server import UNVALIDATED, as_bytes, refusal, succeeded

ARROW = "application/vnd.apache.arrow.stream"
TABLE = customers(500, seed=5)


def ask(version, table, accept, **params):
    path, headers = f"/predict/{version.name}", {"Accept": accept}
    response = version.server.http.post(
        path, content=as_bytes(table), headers=headers, params=params
    )
    assert response.is_success, response.text
    return response


def run_batch(version, table, **fields):
    body = {"dataset": version.server.upload(table)["id"]} | fields
    return version.server.http.post(f"/predict/{version.name}/batch?wait=120", json=body)


def download(server, dataset, form="parquet"):
    content = (
        server.http.get(f"/datasets/{dataset}/download?format={form}").raise_for_status().content
    )
    return (
        pl.read_parquet(content) if form == "parquet" else pl.read_csv(content, infer_schema=False)
    )


def tables(version, **options):
    """The same answer by every way that gives a table."""
    arrow = TABLE.write_ipc_stream(None).getvalue()
    return [
        pl.read_csv(ask(version, TABLE, "text/csv", **options).content),
        pl.read_ipc_stream(ask(version, arrow, f"text/csv;q=0.5, {ARROW}", **options).content),
        download(version.server, succeeded(run_batch(version, TABLE, **options))["result"]),
    ]


def test_classes_come_with_a_column_for_each_probability(tier):
    expected = tier.predict(TABLE, interval=0.9)

    for table in tables(tier, interval=0.9):
        assert table["prediction"].to_list() == expected["predictions"]
        shares = table.select(f"probability_{label}" for label in expected["classes"])
        assert shares.to_numpy() == approx(np.array(expected["probabilities"]), rel=1e-12)
        assert list(map(json.loads, table["set"])) == expected["sets"]


def test_top_classes_come_by_rank(tier):
    expected = [row[1] for row in tier.predict(TABLE, top_k=2)["top"]]

    for table in tables(tier, top_k=2):
        assert table.columns == [
            "prediction",
            "class_1",
            "probability_1",
            "class_2",
            "probability_2",
        ]
        assert table["class_2"].to_list() == [one["class"] for one in expected]
        assert table["probability_2"].to_list() == approx([one["probability"] for one in expected])


def test_several_targets_come_with_intervals_and_contributions(server):
    version = server.train(
        customers(), target=["spend", "cost"], algorithm="linear", features=FEATURES
    )
    expected = version.predict(TABLE, interval=0.8, explain=True)

    for table in tables(version, interval=0.8, explain=True):
        assert table["prediction_cost"].to_list() == approx(
            [row[1] for row in expected["predictions"]]
        )
        assert table["high_spend"].to_list() == approx([row[0][1] for row in expected["intervals"]])
        assert table["contribution_cost_age"].to_list() == approx(
            [row[1]["contributions"]["age"] for row in expected["explanations"]]
        )


def test_a_table_has_its_version_and_warnings_in_headers(churn):
    response = ask(churn, 'income,age,region\n1,40,"märs\nx: y"\n', "text/csv")

    assert response.headers["fitserve-model"] == churn.reference
    assert "'märs\\nx: y'" in json.loads(response.headers["fitserve-warnings"])[0]


def test_a_formula_stays_text_in_csv_and_exact_elsewhere(server):
    labels = ["=1+1", "-", "@home"]
    table = pl.DataFrame({"x": np.arange(60) // 20 + 0.5, "y": np.repeat(labels, 20), "+z": "-2+3"})
    version = server.train(
        table, target="y", features=["x"], algorithm="tree", validation=UNVALIDATED
    )
    result = succeeded(run_batch(version, table[::20], keep=["+z"]))["result"]

    safe = ["'=1+1", "-", "'@home"]
    assert (
        pl.read_csv(ask(version, table[::20], "text/csv").content)["prediction"].to_list() == safe
    )
    assert download(server, result, "csv").select("'+z", "prediction").rows() == [
        ("'-2+3", s) for s in safe
    ]
    assert download(server, result).select("+z", "prediction").rows() == [
        ("-2+3", s) for s in labels
    ]


def test_a_batch_keeps_columns_and_order_and_counts_rows_across_its_runs(server, churn):
    rows = 700_000
    table = customers(1000, seed=7).sample(rows, with_replacement=True, seed=0)
    table = table.select(*FEATURES, code=pl.int_range(rows).cast(pl.String).str.zfill(7))
    table[[600_000, 650_000], "region"] = "mars"
    parquet = BytesIO()
    table.write_parquet(parquet)

    job = succeeded(run_batch(churn, parquet.getvalue(), keep=["code", "age"]))

    result = download(server, job["result"])
    assert (job["kind"], job["version"]) == ("batch", 1)
    assert job["warnings"][0].startswith("Row 600001 (and 1 more)")
    assert result.columns == ["code", "age", "prediction", "probability_No", "probability_Yes"]
    assert result["code"].equals(table["code"])
    assert result[::997, "probability_Yes"].to_list() == approx(
        [yes for _, yes in churn.predict(table[::997])["probabilities"]], rel=1e-12
    )
    assert "Row 600001" in refusal(run_batch(churn, parquet.getvalue(), strict=True))


def test_a_result_is_a_dataset_like_any_other(server, churn):
    result = succeeded(run_batch(churn, TABLE, keep=["spend", "region"]))["result"]

    columns = server.get(f"/datasets/{result}")["columns"]
    order = {"name": "on-a-result", "dataset": result, "target": "spend", "algorithm": "tree"}

    assert [one["type"] for one in columns] == [
        "number",
        "category",
        "category",
        "number",
        "number",
    ]
    assert server.get(f"/datasets/{result}/rows", limit=1)["rows"][0]["spend"] == TABLE[0, "spend"]
    assert server.post("/models", order, wait=120)["status"] == "succeeded"


def test_keep_all_renames_the_columns_that_the_answer_has_too(server, spend):
    table = TABLE.select(*FEATURES, prediction=pl.lit("old"), input_prediction=7, low=1)

    job = succeeded(run_batch(spend, table, keep_all=True))

    result = download(server, job["result"])
    kept = [*FEATURES, "input_input_prediction", "input_prediction", "low"]
    assert result.columns == [*kept, "prediction"]
    assert result[kept].rows() == table.rows()
    assert result["prediction"].to_list() == approx(spend.predict(table)["predictions"])
    assert "kept as 'input_input_prediction'" in job["warnings"][0]


def test_a_batch_reads_values_by_the_versions_types_and_names_a_bad_one(server):
    table = pl.DataFrame(
        {"zip": ["007", "020", "A1"] * 20, "x": range(60), "y": [1.5, 5.5, 9.5] * 20}
    )
    version = server.train(
        table, target="y", algorithm="linear", features=["zip", "x"], task="regression"
    )

    job = succeeded(
        run_batch(version, "zip,x,note\n20,1,West\n7,2,west\n7,2,west\n", keep=["note"])
    )
    bad = "zip,x\n" + "".join(f"7,{x}\n" for x in range(200)) + "7,many\n"

    result = download(server, job["result"])
    assert result["prediction"].to_list() == approx([5.5, 1.5, 1.5])
    assert result["note"].to_list() == ["West", "west", "west"]
    assert "Row 201, column 'x': 'many'" in refusal(run_batch(version, bad))


@pytest.mark.parametrize(
    ("table", "fields", "cause"),
    [
        (TABLE.drop("age"), {}, "The dataset lacks 'age'"),
        (TABLE, {"keep": ["customerid"]}, "Did you mean 'customer_id'?"),
        (TABLE.with_columns(prediction=1), {"keep": ["prediction"]}, "so does the answer"),
        (TABLE, {"threshold": 0.3}, "no effect on a regression"),
    ],
)
def test_a_batch_that_must_fail_is_refused_at_once(spend, table, fields, cause):
    response = run_batch(spend, table, **fields)

    assert cause in refusal(response)
    assert "job" not in response.json()
