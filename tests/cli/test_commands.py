"""Each command, run in this process against a real server."""

import gzip
import json
import re
import socket
from pathlib import Path

import polars as pl
import pytest
from typer.main import get_command

from fitserve.cli.main import app
from fitserve.cli.options import parse_condition, parse_list
from fitserve.schemas.algorithms import CHOICES
from fitserve.schemas.datasets import ReadOptions
from fitserve.schemas.predictions import PredictOptions
from fitserve.schemas.training import TrainRequest, Validation
from fitserve.scoring.archive import load_artifact
from tests.support.data import FEATURES, customers, public

ROWS = customers(300, seed=5)
QUICK = "--target churn --features income,age,region --algorithm logistic"


def test_every_field_has_a_flag():
    train, predict = (
        {one.name for one in get_command(app).commands[name].params}
        for name in ("train", "predict")
    )

    assert {*TrainRequest.model_fields, *Validation.model_fields} - train == {
        "dataset",
        "rows",
        "validation",
    }
    assert ReadOptions.model_fields.keys() <= train & predict
    assert PredictOptions.model_fields.keys() - predict == {"ids", "columns"}


def test_every_algorithm_is_listed(fitserve):
    lines = fitserve("train --algorithms").stdout.splitlines()

    assert [line.split()[0] for line in lines[1:]] == list(CHOICES)


def test_the_flags_of_train_become_its_request(fitserve, name):
    job = fitserve.json(
        f"train - -n {name} -t churn -a logistic -p penalty=ridge -p alpha=0.01 "
        "--features region,age --features income --keep-order "
        "--where 'income > 20000' --where 'tier in low,mid,high' "
        "--type age=number --reference region=west --classes Yes,No --costs 1,5 --weight years "
        "--weight-type precision --validation cv --folds 3 --promote false --seed 4 "
        "--tag team=risk --description 'A test' --separator tab",
        input=ROWS.write_csv(separator="\t"),
    )

    assert not job["promoted"]
    assert fitserve.json(f"models {name}@1")["request"] == {
        "name": name,
        "dataset": job["dataset"],
        "target": "churn",
        "algorithm": "logistic",
        "params": {"penalty": "ridge", "alpha": 0.01},
        "features": ["region", "age", "income"],
        "keep_order": True,
        "where": [
            {"column": "income", "op": ">", "value": "20000"},
            {"column": "tier", "op": "in", "value": ["low", "mid", "high"]},
        ],
        "types": {"age": "number"},
        "reference_levels": {"region": "west"},
        "classes": ["Yes", "No"],
        "costs": {"false_positive": 1, "false_negative": 5},
        "weight": "years",
        "weight_type": "precision",
        "validation": {"method": "cv", "folds": 3},
        "promote": False,
        "seed": 4,
        "tags": {"team": "risk"},
        "description": "A test",
    }
    assert fitserve.json(f"models {name}@1")["rows"] == (ROWS["income"] > 20000).sum()


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("age!=null", ("age", "!=", None)),
        ("time in job >= 2", ("time in job", ">=", "2")),
        ("code = 007", ("code", "=", "007")),
        ('city not in "Rome, NY", Oslo', ("city", "not_in", ["Rome, NY", "Oslo"])),
        ('{"column": "a<b", "op": "==", "value": 1}', ("a<b", "==", 1)),
    ],
)
def test_a_condition_is_read(text, parts):
    assert tuple(parse_condition(text).values()) == parts


def test_a_list_of_names_may_have_several_lines():
    assert parse_list(["a\nb, c\r\n", '"d,\ne"']) == ["a", "b", "c", "d,\ne"]


def test_a_model_from_training_to_deletion(fitserve, name):
    customers(300, seed=6).write_parquet("later.parquet")
    trained = fitserve(f"train customers.csv --name {name} {QUICK}")
    job = fitserve(f"retrain {name} later.parquet --validate-on customers.csv --no-wait").stdout

    auc = fitserve.json(f"evaluate {name}")["auc"]
    assert (trained.stderr, f"{auc:.4f}" in trained.stdout) == ("", True)
    assert f"fitserve promote {name}@2" in fitserve(f"jobs wait {job[:8]}").stdout
    assert job[:8] in fitserve(f"jobs --model {name} --status succeeded").stdout
    assert "as Yes" in fitserve(f"evaluate {name} later.parquet --costs 1,5").stdout
    assert "Differences from version 1" in fitserve(f"compare {name} later.parquet").stdout
    assert "10% to 2" in fitserve(f"traffic {name} --split 1=0.9,2=0.1").stdout
    assert fitserve.json(f"promote {name} 2 --threshold 0.3")["threshold"] == 0.3
    assert fitserve.json(f"traffic {name}") == {"split": {}, "shadow": []}
    exported = fitserve(f"export {name} -o -").stdout_bytes
    assert load_artifact(exported).threshold == 0.3
    assert re.search(r"threshold as live +0\.3", fitserve(f"models {name}@live").stdout)
    assert "version 1, at its own threshold of 0.5" in fitserve(f"rollback {name}").stdout
    assert "rollback" in fitserve(f"history {name}").stdout

    fitserve(f"predict {name} later.parquet --id-column customer_id")
    assert "300" in fitserve(f"outcomes {name} later.parquet --id-column customer_id").stdout
    assert "Figures on 300 rows" in fitserve(f"evaluate {name} --live").stdout
    fitserve(f"drift {name} --check")
    fitserve(f"predict {name} -", input=ROWS.with_columns(region=pl.lit("east")).write_csv())
    assert "Drifted: region" in fitserve(f"drift {name} --check --since 2020-01-01", code=7).stdout

    fitserve(f"export {name}@latest")
    assert "not live" in fitserve(f"import {name}-2.fitserve --name {name}").stdout
    assert "(Intercept)" in fitserve(f"export {name} --format rating-table -o -").stdout
    assert "add --yes" in fitserve(f"delete {name}@3", code=1).stderr
    fitserve(f"delete {name}@3 --yes")
    assert [line.split()[0] for line in fitserve(f"models {name}").stdout.splitlines()] == [
        "version",
        "2",
        "1",
    ]
    assert name in fitserve("models").stdout
    fitserve(f"delete {name} --yes")
    fitserve(f"models {name}", code=5)


def test_any_file_predicts_as_its_rows_do(fitserve, spend):
    rows = ROWS.select("customer_id", *FEATURES).with_columns(
        pl.col("income") + 0.5, note=pl.lit("é")
    )
    text = rows.write_csv(separator=";", decimal_comma=True)
    Path("european.csv").write_bytes(f"Export\n\n{text}".encode("cp1252"))
    Path("packed.gz").write_bytes(gzip.compress(rows.write_csv().encode()))
    rows.write_json("records.json")
    rows.write_excel("book.xlsx")
    expected = pytest.approx(spend.predict(rows)["predictions"])

    for file in ("european.csv --encoding cp1252", "packed.gz", "records.json", "book.xlsx", "-"):
        result = fitserve(f"predict {spend.name} {file} --keep customer_id", input=text)

        answer = pl.read_csv(result.stdout_bytes)
        assert answer.columns == ["customer_id", "prediction"]
        assert answer["customer_id"].equals(rows["customer_id"])
        assert answer["prediction"].to_list() == expected
    assert "`--encoding cp1252`" in fitserve(f"predict {spend.name} european.csv", code=1).stderr


def test_the_output_follows_its_ending_and_may_replace_the_input(fitserve, tier):
    readers = {"a.parquet": pl.read_parquet, "a.json": pl.read_json, "a.jsonl": pl.read_ndjson}
    expected = tier.predict(ROWS)["predictions"]

    for file, read in (readers | {"customers.csv": pl.read_csv}).items():
        result = fitserve(f"predict {tier.name} customers.csv --keep-all --top-k 1 -o {file}")

        assert read(file).columns == [*ROWS.columns, "prediction", "class_1", "probability_1"]
        assert read(file)["prediction"].to_list() == expected
        assert (result.stdout, tier.reference in result.stderr) == ("", True)
    assert [row["prediction"] for row in fitserve.json(f"predict {tier.name} a.json")] == expected
    fitserve(f"predict {tier.name} a.json -o a.xlsx", code=2)


def test_a_dataset_stands_for_a_file(fitserve, spend):
    dataset = fitserve.json("datasets upload customers.csv")["id"]

    scored = fitserve(f"predict {spend.name} dataset:{dataset} --keep customer_id").stdout

    assert scored == fitserve(f"predict {spend.name} customers.csv --keep customer_id").stdout
    assert "4  north, " in fitserve(f"datasets show {dataset}").stdout
    assert re.search(rf"{dataset} +customers\.csv", fitserve("datasets").stdout)
    assert pl.read_csv(fitserve(f"datasets download {dataset}").stdout_bytes).shape == ROWS.shape
    fitserve(f"datasets delete {dataset}")
    fitserve(f"datasets show {dataset}", code=5)


def test_users_text_stays_text(fitserve, name):
    column, levels = "[bold]:fire:\x1b[2J", ["=1+1", "[/x]\x9b31m\u202e"]
    table = pl.DataFrame({column: levels * 30, "y": [*levels[::-1], *levels] * 15, "x": range(60)})
    table.write_csv("odd.csv")
    table.with_columns(pl.lit("\x1b]0x\x07").alias(column)).write_csv("unseen.csv")
    fitserve(f"train odd.csv -n {name} -t y -a logistic")

    lines = [
        f"models {name}@1",
        f"evaluate {name}",
        "datasets upload odd.csv",
        f"models {name}@1 --json",
    ]
    shown = [fitserve(line, color=True).output for line in lines]
    scored = fitserve(f"predict {name} unseen.csv --keep y")

    for text in [*shown, scored.stderr]:
        assert "[bold]:fire:\\" in text
        assert not any(code in text for code in ("\x1b[2J", "\x1b]", "\x9b", "\u202e"))
    assert json.loads(shown[-1])["classes"] == levels
    assert set(pl.read_csv(scored.stdout_bytes)["y"]) == {"'=1+1", levels[1]}


def test_many_classes_and_columns_are_summed_up(fitserve, name):
    table = pl.read_csv(public("data/tables/letter_recognition.csv"), n_rows=1000)

    trained = fitserve(f"train - -n {name} -t letter -a tree", input=table.write_csv())

    assert "and 4 more" in trained.stdout
    assert "The commonest mistakes" in fitserve(f"evaluate {name}").stdout


def test_a_key_is_printed_alone_and_can_be_revoked(fitserve, churn, name):
    secret = fitserve(f"keys create {name} --models {churn.name}").stdout.strip()
    as_holder = {"env": {"FITSERVE_API_KEY": secret}}

    fitserve(f"predict {churn.name} customers.csv --keep customer_id", **as_holder)
    assert "needs the scope `read`" in fitserve("models", code=4, **as_holder).stderr
    assert name in fitserve("keys").stdout
    assert secret not in fitserve(f"keys revoke {secret}", code=1).output
    fitserve(f"keys revoke {fitserve.json('keys')[0]['id']}")
    fitserve(f"predict {churn.name} customers.csv", code=4, **as_holder)


@pytest.mark.parametrize(
    ("line", "key", "code", "message"),
    [
        ("models", "wrong", 4, "The key is wrong"),
        ("models none-such", None, 5, "`fitserve models` lists them"),
        (f"train absent.csv -n any {QUICK}", None, 5, "absent.csv: No such file"),
        (f"train . -n any {QUICK}", None, 1, "Is a directory"),
        ("predict any customers.csv -o absent/a.csv", None, 5, "absent/a.csv: No such file"),
        ("train customers.csv -n any -t Chrun", None, 1, "Did you mean 'churn'?"),
        ("promote any", None, 1, "as in any@2"),
    ],
)
def test_a_failure_is_one_line_and_its_own_code(fitserve, line, key, code, message):
    result = fitserve(line, code=code, env={"FITSERVE_API_KEY": key} if key else {})

    assert message in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)


def test_a_server_that_is_down(fitserve, monkeypatch):
    monkeypatch.setattr("fitserve.client.connection.sleep", lambda seconds: None)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}"

        result = fitserve("models", code=3, env={"FITSERVE_URL": url})

    assert result.stderr.startswith(f"fitserve: Cannot reach {url}")


def test_a_failed_job(fitserve, name):
    line = f"train customers.csv -n {name} -t spend -a linear -p solver=gradient_descent"

    job = fitserve.json(f"{line} -p learning_rate=50", code=6)

    assert "diverged" in job["error"]
    assert job["error"] in fitserve(f"jobs show {job['id']}").stdout
    assert job["error"] in fitserve(f"jobs wait {job['id']}", code=6).stderr
