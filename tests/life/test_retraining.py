import numpy as np
import polars as pl
import pytest

from tests.support.data import FEATURES, customers
from tests.support.server import UNVALIDATED, Version, as_bytes, refusal, succeeded

SPEND = {"target": "spend", "algorithm": "linear", "features": FEATURES}


def ask_to_retrain(server, name, table, **fields):
    body = {"dataset": server.upload(table)["id"]} | fields
    return server.http.post(f"/models/{name}/retrain", json=body, params={"wait": 200})


def retrain(server, name, table, **fields):
    return succeeded(ask_to_retrain(server, name, table, **fields))


def changed(table):
    """The same customers in a world where age matters more."""
    return table.with_columns(spend=pl.col("spend") + 800 * (pl.col("age").fill_null(49) - 49))


def test_a_retrained_version_keeps_its_features_order_types_and_classes(server, name):
    def coded(table, codes):
        codes = dict(zip(["east", "north", "south", "west"], codes, strict=True))
        return table.select("customer_id", *FEATURES, "churn").with_columns(
            pl.col("region").replace(codes)
        )

    request = {
        "target": "churn",
        "algorithm": "logistic",
        "classes": ["Yes", "No"],
        "threshold": 0.3,
    }
    first = server.train(coded(customers(), ["1", "2", "3", "x"]), name=name, **request)
    # Alone, this table would give another order, one more feature, and a region that is a number.
    later = coded(customers(seed=1), ["1", "2", "3", "4"]).with_columns(extra=pl.col("age") * 2)
    files = {"file": as_bytes(later.select(later.columns[::-1]))}

    response = server.http.post(
        f"/models/{name}/retrain?wait=200", files=files, data={"promote": "true"}
    )

    second = Version(server, succeeded(response))
    for field in ("features", "classes", "threshold", "algorithm", "task"):
        assert second.details[field] == first.details[field]
    assert second.job["promoted"]
    assert {"region=4"} == second.estimates.keys() - first.estimates.keys()
    row = {"income": 61000, "age": 40, "region": 4}
    assert second.predict([list(row.values())]) == second.predict([row])

    assert "lacks 'age'" in refusal(ask_to_retrain(server, name, later.drop("age")))
    renamed = later.with_columns(pl.col("churn").replace("No", "Never"))
    assert "'Never'" in refusal(ask_to_retrain(server, name, renamed))
    assert "no version 9" in refusal(ask_to_retrain(server, name, later, version=9), 404)


def test_if_better_promotes_on_new_rows_alone_and_gives_the_figures(server, name):
    old, new = customers(300), changed(customers(500, seed=1))
    live = server.train(old, name=name, **SPEND)

    job = retrain(server, name, pl.concat([new, old]), promote="if_better")

    predicted = np.array(live.predict(new)["predictions"])
    assert job["promoted"]
    assert "On 500 rows" in job["promotion_reason"]
    assert (
        f"against {np.mean((new['spend'].to_numpy() - predicted) ** 2):.4g}"
        in job["promotion_reason"]
    )
    assert server.get(f"/models/{name}")["aliases"] == {"live": 2}


@pytest.mark.parametrize(
    ("table", "fields", "reason"),
    [
        (customers(), {}, "Only 0 of"),
        (pl.concat([customers(), changed(customers(20, seed=1))]), {}, "Only 20 of"),
        (pl.concat([customers().tail(500), customers(30, seed=1)]), {}, "Only 30 of"),
        (customers(seed=1), {}, "not clearly better than version 1"),
        (
            customers(seed=1),
            {"algorithm": "tree", "params": {"max_depth": 1}},
            "worse than version 1",
        ),
        (changed(customers(seed=1)), {"features": [*FEATURES, "years"]}, "new features 'years'"),
    ],
    ids=["same", "few", "overlap", "equal", "worse", "interface"],
)
def test_if_better_declines_and_says_why(server, name, table, fields, reason):
    server.train(customers(), name=name, **SPEND)

    job = server.train(table, name=name, **SPEND | fields, promote="if_better").job

    assert not job["promoted"]
    assert reason in job["promotion_reason"]
    assert reason in job["warnings"][0]
    assert server.get(f"/models/{name}")["aliases"] == {"live": 1}


@pytest.mark.parametrize("by", ["group", "time"])
def test_rows_of_seen_groups_or_times_are_not_new(server, name, by):
    def labelled(table, first):
        unit = pl.int_range(pl.len()) // 10 + first
        return table.with_columns(unit=unit if by == "time" else "shop " + unit.cast(pl.String))

    server.train(labelled(customers(), 0), name=name, **SPEND, validation={by: "unit"})

    job = retrain(server, name, labelled(changed(customers(seed=1)), 4), promote="if_better")

    assert "Only 40 of" in job["promotion_reason"]


def test_rows_that_are_equal_by_chance_still_count_as_new(server, name):
    fields = {"target": "churn", "algorithm": "logistic", "features": ["region"]}
    server.train(customers(1000), name=name, **fields)

    assert (
        "Only 0 of"
        in retrain(server, name, customers(1000), promote="if_better")["promotion_reason"]
    )
    grown = pl.concat([customers(1000), customers(400, seed=1)])
    for table in (grown, customers(400, seed=1)):
        job = retrain(server, name, table, promote="if_better")
        assert "On 400 rows" in job["promotion_reason"]


def test_if_better_needs_a_validation_but_no_live_version(server, name):
    asked = server.submit(
        customers(), name=name, **SPEND, promote="if_better", validation=UNVALIDATED
    )
    assert "needs a validation" in refusal(asked)
    assert server.train(customers(), name=name, **SPEND, promote="if_better").job["promoted"]
