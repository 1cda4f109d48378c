"""Awkward inputs, each of a kind that has tripped up other tools."""

import csv
import json

import numpy as np
import polars as pl
import pytest
from pytest import approx

from tests.support.data import public
from tests.support.server import UNVALIDATED, refusal


@pytest.fixture
def train(server):
    def train(name, target, algorithm="linear", **fields):
        path = public(f"cases/{name}")
        return server.train(
            path, target=target, algorithm=algorithm, validation=UNVALIDATED, **fields
        )

    return train


def test_codes_keep_their_leading_zeros(train):
    version = train("leading_zeros.csv", "sales", types={"branch": "category"})

    rows = [{"branch": code} for code in ("007", "07", "7", "120")]
    assert version.predict(rows)["predictions"] == approx([10, 20, 30, 40])
    assert version.predict_file("branch\n007\n07\n7\n120\n")["predictions"] == approx(
        [10, 20, 30, 40]
    )


def test_namibia_is_a_level(train):
    version = train("na_level.csv", "freight")

    assert version.predict([{"country": "NA"}, {"country": "ZA"}])["predictions"] == approx(
        [80, 30]
    )
    assert version.predict_file("country\nNA\nZA\n")["predictions"] == approx([80, 30])


def test_a_decimal_in_the_last_row_is_read(server, train):
    dataset = server.upload(public("cases/late_decimal.csv"))
    version = train("late_decimal.csv", "fee")

    assert dataset["rows"] == 4001
    assert [(one["type"], one["missing"]) for one in dataset["columns"]] == [("number", 0)] * 2
    assert version.estimates == approx({"(Intercept)": 1, "boxes": 2}, abs=1e-8)
    assert version.predict([{"boxes": 2.75}])["predictions"] == approx([6.5])


def test_null_among_whole_numbers(train):
    version = train("whole_numbers.csv", "spend", features=["visits"])

    together = version.predict([{"visits": value} for value in (4, None, 4.0, 4.5)])["predictions"]
    (alone,) = version.predict([{"visits": None}])["predictions"]
    assert together == approx([15, alone, 15, 16.25])


def test_the_order_of_columns_does_not_matter(train):
    version = train("column_order.csv", "cost", features=["height", "width", "depth"])

    answers = [
        version.predict([{"depth": 3, "spare": "x", "height": 5, "width": 2}]),
        version.predict([[2, 3, 5]]),
        version.predict([[5, 2, 3]], columns=["height", "width", "depth"]),
        version.predict_file("depth,height,width\n3,5,2\n"),
    ]
    assert [one["name"] for one in version.details["features"]] == ["width", "depth", "height"]
    assert [answer["predictions"][0] for answer in answers] == approx([2095] * 4)


def test_any_column_name_is_kept(server, train):
    path = public("cases/column_names.csv")
    table = pl.read_csv(path, new_columns=next(csv.reader(path.read_text().splitlines())))
    *names, target = table.columns
    params = {"trees": 50, "learning_rate": 0.2, "min_samples_leaf": 5, "early_stopping": False}
    linear = train("column_names.csv", target)
    boosting = train("column_names.csv", target, "boosting", params=params)

    assert [one["name"] for one in server.upload(path)["columns"]] == table.columns
    assert [one["name"] for one in linear.details["features"]] == names
    assert linear.predict([dict(zip(names, range(1, 13), strict=True))])["predictions"] == approx(
        [650]
    )
    errors = table[target].to_numpy() - boosting.predict(table)["predictions"]
    assert np.mean(errors**2) < table[target].var() / 2


def test_trees_learn_where_gaps_go(train):
    version = train("gaps_in_trees.csv", "state", "forest", params={"trees": 30})

    rows = [[None, 12.5], [2.5, None], [None, None], [2.5, 12.5]]
    assert version.predict(rows)["predictions"] == ["hot_wet", "cold_dry", "hot_dry", "cold_wet"]


@pytest.mark.parametrize(
    ("target", "labels"), [("alarm", "[false, true]"), ("gear", "[2, 10]"), ("bin", '["01", "02"]')]
)
def test_labels_keep_their_json_type(train, target, labels):
    version = train("label_types.jsonl", target, "tree", task="classification", features=["load"])

    answer = version.predict([[2], [8]])
    assert json.dumps(answer["classes"]) == json.dumps(answer["predictions"]) == labels


@pytest.mark.parametrize("target", ["grade", "passed"])
def test_svm_labels_follow_probabilities(train, target):
    params = {"kernel": "rbf", "C": 1}
    version = train("overlapping_classes.csv", target, "svm", params=params, features=["u", "v"])

    answer = version.predict_file(public("cases/overlapping_classes.csv"))
    assert np.sum(answer["probabilities"], axis=1) == approx(1)
    assert answer["predictions"] == [
        answer["classes"][k] for k in np.argmax(answer["probabilities"], 1)
    ]


def test_separation_is_named(train):
    version = train("separated.csv", "cured", "logistic", params={"penalty": "none"})

    assert "Separation" in version.warnings
    assert version.predict([[1], [9]])["predictions"] == ["no", "yes"]
    assert version.details["coefficients"][1]["std_error"] is None


def test_a_large_feature_needs_no_scaling(train):
    version = train(
        "large_feature.csv", "calls", "glm", params={"family": "poisson"}, features=["residents"]
    )

    assert version.estimates == approx({"(Intercept)": 1.456000868, "residents": 4.044244724e-5})
    assert version.predict([[50_000]])["predictions"] == approx([32.39885978])


@pytest.mark.parametrize(
    ("field", "column", "scale"), [("exposure", "years", float), ("offset", "log_years", np.log)]
)
def test_exposure_and_offset_agree(train, field, column, scale):
    version = train(
        "exposure.csv",
        "claims",
        "glm",
        params={"family": "poisson"},
        features=["zone"],
        **{field: column},
    )

    rows = [
        {"zone": zone, column: scale(years)}
        for zone, years in (("coast", 1), ("coast", 3), ("hills", 0.5))
    ]
    assert version.predict(rows)["predictions"] == approx([0.5, 1.5, 1])
    assert column in refusal(version.ask([{"zone": "coast"}]))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("class_order_three", {"log_loss": 0.583098288, "accuracy": 4 / 6}),
        ("class_order_two", {"log_loss": 0.513790190, "auc": 0.8, "accuracy": 0.75}),
        ("one_class", {"log_loss": 0.556406013, "auc": None, "accuracy": 0.75}),
    ],
)
def test_bare_predictions_follow_the_given_order(server, name, expected):
    report = server.post("/metrics", json.loads(public(f"cases/{name}.json").read_text()))

    assert {figure: report[figure] for figure in expected} == approx(expected)
    assert bool(report["warnings"]) == (name == "one_class")
    if name == "class_order_three":
        counts = [[1, 1, 0], [0, 2, 0], [1, 0, 1]]
        assert report["confusion_matrix"] == {"labels": ["low", "mid", "high"], "counts": counts}
