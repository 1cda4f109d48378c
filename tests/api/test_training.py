import json

import numpy as np
import polars as pl
import pytest
from pytest import approx

from tests.support.data import FEATURES, customers
from tests.support.server import UNVALIDATED, Version, refusal, succeeded

TABLE = customers(200)


def test_one_form_uploads_and_trains(server):
    fields = {
        "name": "from-a-form",
        "target": "churn",
        "algorithm": "forest",
        "features": ["region", "income"],
        "classes": ["Yes", "No"],
        "params": json.dumps({"trees": 7}),
        "where": json.dumps({"column": "income", "op": ">", "value": 30_000}),
        "tags": json.dumps({"team": "pricing"}),
        "seed": "3",
    }

    response = server.http.post("/models?wait=100", data=fields, files={"file": TABLE.write_csv()})

    job = response.json()
    details = Version(server, job).details
    assert (response.status_code, response.headers["location"]) == (201, f"/jobs/{job['id']}")
    assert (job["status"], job["progress"], job["promoted"], job["error"]) == (
        "succeeded",
        1,
        True,
        None,
    )
    assert details["features"] == [
        {"name": "income", "type": "number"},
        {"name": "region", "type": "category"},
    ]
    assert (details["classes"], details["params"]["trees"], details["seed"]) == (
        ["Yes", "No"],
        7,
        3,
    )
    assert details["rows"] == (TABLE["income"] > 30_000).sum()
    assert details["tags"] == {"team": "pricing"}


def test_inline_rows_train_under_curls_default_content_type(server):
    rows = [{"x": x, "y": 2 * x + 1.5} for x in range(10)] + [{"x": 3, "y": None}]
    body = json.dumps({"name": "inline", "target": "y", "algorithm": "linear", "rows": rows})
    headers = {"Content-Type": "application/x-www-form-urlencoded"}

    queued = server.http.post("/models", content=body, headers=headers)
    job = server.get(queued.headers["location"], wait=100)

    assert (queued.status_code, queued.json()["status"]) == (202, "queued")
    assert Version(server, job).estimates == approx({"(Intercept)": 1.5, "x": 2})
    assert "1 rows with no value for 'y'" in job["warnings"][0]


def test_row_numbers_are_left_out_of_a_sample_of_their_table_too(server):
    table = customers(1200).select("age", "spend", cents=(100 * pl.col("income")).cast(int))
    table = table.with_row_index("Order").with_columns(PID=pl.col("Order") * 977 + 526_000_000)

    details = server.train(table.sample(600, seed=0), target="spend", algorithm="linear").details

    assert [feature["name"] for feature in details["features"]] == ["age", "cents"]


def test_a_glm_of_rates_with_no_family_says_that_it_is_gaussian(server):
    fields = {"target": "claims", "exposure": "years", "features": FEATURES}

    assert "Gaussian" in server.train(TABLE, algorithm="glm", **fields).warnings


def test_identifiers_and_constants_are_left_out_and_listed(server):
    table = TABLE.select("customer_id", *FEATURES, "spend").with_row_index("line")
    table = table.with_columns(
        OrderID=pl.col("line") * 7 + 1000, day=pl.col("line"), plan=pl.lit("A"), note=None
    )

    details = server.train(table, target="spend", algorithm="linear", exclude=["age"]).details

    assert [feature["name"] for feature in details["features"]] == ["income", "region", "day"]
    assert {column["name"]: column["reason"] for column in details["excluded"]} == {
        "line": "an identifier: it numbers the rows",
        "customer_id": "an identifier",
        "age": "named in `exclude`",
        "OrderID": "an identifier",
        "plan": "constant",
        "note": "empty",
    }


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": "no/slash"}, "`name` takes up to 64"),
        ({"target": "Churn"}, "Did you mean 'churn'?"),
        ({"algoritm": "tree"}, "`algoritm` is unknown. Did you mean 'algorithm'?"),
        ({"algorithm": "xgboost"}, "'xgboost' is unknown"),
        ({"params": {"max_dept": 3}}, "`params.max_dept` is unknown. Did you mean 'max_depth'?"),
        ({"params": {"trees": 0}}, "`params.trees` is 0"),
        ({"algorithm": "linear"}, "needs numbers"),
        ({"algorithm": "logistic", "target": "spend"}, "too many to be classes"),
        ({"algorithm": "logistic", "task": "regression"}, "does classification"),
        (
            {"algorithm": "linear", "target": "spend", "params": {"alpha": 1}},
            "no effect without a `penalty`",
        ),
        (
            {"algorithm": "svm", "params": {"kernel": "linear", "gamma": 1}},
            "`params.gamma` has no effect",
        ),
        ({"algorithm": "svm", "target": "tier", "multiclass": "softmax"}, "takes 'one_vs_rest'"),
        (
            {"algorithm": "glm", "target": "claims", "params": {"family": "gamma"}},
            "positive target",
        ),
        (
            {"algorithm": "glm", "params": {"family": "poisson", "link": "logit"}},
            "takes these links",
        ),
        ({"algorithm": "ordinal", "target": "tier"}, "needs the order"),
        (
            {"algorithm": "logistic", "target": "tier", "params": {"link": "probit"}},
            "`one_vs_rest`",
        ),
        (
            {"algorithm": "forest", "target": "spend", "offset": "years"},
            "`offset` is not for `forest`",
        ),
        ({"target": "claims"}, "Set `task`"),
        ({"target": ["spend", "churn"]}, "must all be regressions"),
        ({"target": "tier", "threshold": 0.3}, "`threshold` needs two classes"),
        ({"target": "spend", "task": "regression", "classes": [1, 2]}, "`classes` has no effect"),
        ({"classes": ["No", "Maybe"]}, "must name each class"),
        ({"normalize": "sum"}, "`normalize` has no effect"),
        ({"features": ["age", "churn"]}, "cannot be a feature"),
        ({"weight": "region"}, "`weight` needs numbers"),
        ({"weight_type": "precision"}, "no effect without `weight`"),
        ({"reference_levels": {"region": "east"}}, "linear families"),
        (
            {"algorithm": "logistic", "reference_levels": {"region": "mars"}},
            "not a level of 'region'",
        ),
        ({"params": {"monotone": {"region": 1}}}, "needs a number"),
        ({"validation": {"method": "none", "folds": 3}}, "`folds` has no effect"),
        ({"rows": [{"a": 1}]}, "exactly one way"),
    ],
)
def test_a_bad_request_is_refused_at_once(server, fields, cause):
    before = server.get("/jobs")["items"][:1]

    assert cause in refusal(server.submit(TABLE, **{"target": "churn"} | fields, wait=0))
    assert server.get("/jobs")["items"][:1] == before


def test_a_refused_form_stores_no_dataset(server):
    before = server.get("/datasets")

    response = server.http.post(
        "/models", data={"name": "m", "target": "z"}, files={"file": "x,y\n8,9\n7,1\n"}
    )

    assert "'z', which is not a column" in refusal(response)
    assert server.get("/datasets") == before


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"where": [{"column": "income", "op": "<", "value": -1e9}]}, "No row meets"),
        ({"where": [{"column": "region", "op": "==", "value": "nort"}]}, "not a level of 'region'"),
        (
            {"where": [{"column": "churn", "op": "in", "value": ["Yes"]}]},
            "all have the class 'Yes'",
        ),
        ({"weight": "age"}, "column 'age'"),
        ({"types": {"region": "number"}}, "cannot be read as a number"),
        ({"validation": {"group": "region", "folds": 9}}, "too few values of 'region'"),
    ],
)
def test_a_fit_that_fails_says_why_and_publishes_nothing(server, fields, cause):
    response = server.submit(TABLE, name="never", target="churn", **fields)

    job = response.json()["job"]
    assert cause in refusal(response)
    assert server.get(f"/jobs/{job['id']}") == job
    assert (job["status"], job["version"], job["error"]) == (
        "failed",
        None,
        response.json()["detail"],
    )
    assert "`failed`" in refusal(server.http.get("/models/never"), 404)


def test_a_repeated_idempotency_key_returns_the_first_job(server):
    body = {
        "name": "once",
        "target": "spend",
        "algorithm": "linear",
        "dataset": server.upload(TABLE)["id"],
    }
    headers = {"Idempotency-Key": "nightly-1"}

    first, again = (
        succeeded(server.http.post("/models?wait=100", json=body, headers=headers))
        for _ in range(2)
    )

    assert first == again
    assert first["id"] in refusal(
        server.http.post("/models", json=body | {"seed": 1}, headers=headers)
    )


def test_events_follow_a_job_to_its_end(server):
    job = server.submit(
        customers(5000), target="spend", algorithm="forest", features=FEATURES, wait=0
    ).json()

    with server.http.stream("GET", f"/jobs/{job['id']}/events") as stream:
        events = [json.loads(line.removeprefix("data: ")) for line in stream.iter_lines() if line]

    progress = [event["progress"] for event in events]
    assert events[-1]["status"] == "succeeded"
    assert progress == sorted(progress)
    assert any(0 < share < 1 for share in progress)
    assert "succeeded already" in refusal(server.http.post(f"/jobs/{job['id']}/cancel"), 409)


def test_grouped_validation_does_not_reward_memorising_a_group(server):
    random = np.random.default_rng(0)
    patient = np.repeat(np.arange(60), 10)
    table = pl.DataFrame(
        {
            "patient": patient,
            "x": random.normal(size=60)[patient],
            "y": random.normal(size=60)[patient],
        }
    )
    fields = {"target": "y", "algorithm": "forest", "features": ["x"]}

    mixed, grouped = (
        server.train(table, **fields),
        server.train(table, **fields, validation={"group": "patient"}),
    )

    assert mixed.report["r2"] > 0.9
    assert grouped.report["r2"] < 0
    assert grouped.report["gap"]["r2"] == approx(
        grouped.report["r2"] - grouped.report["training"]["r2"]
    )
    assert grouped.report["training"]["r2"] > 0.5


@pytest.mark.parametrize("method", ["cv", "holdout"])
def test_validation_by_time_scores_only_later_rows(server, method):
    days = pl.date_range(pl.date(2026, 1, 1), pl.date(2026, 10, 27), eager=True)
    table = pl.DataFrame({"day": days, "y": np.arange(300) + 0.5}).sample(
        fraction=1, shuffle=True, seed=0
    )

    report = server.train(
        table, target="y", algorithm="tree", validation={"method": method, "time": "day"}
    ).report

    # A tree cannot pass the last value that it saw, so it misses by half of each period.
    assert report["rows"] == {"cv": 250, "holdout": 60}[method]
    assert report["mae"] == approx({"cv": 25.5, "holdout": 30.5}[method], abs=2)


def test_a_second_dataset_validates_the_served_model(server):
    later = customers(300, seed=4)
    validation = {"dataset": server.upload(later)["id"]}

    version = server.train(
        TABLE, target="churn", algorithm="logistic", features=FEATURES, validation=validation
    )

    assert version.report["rows"] == 300
    assert version.report["log_loss"] == approx(version.assess(later)["log_loss"])


def test_cross_validated_errors_equal_those_of_refitting_by_hand(server):
    table = TABLE.head(40)

    report = server.train(
        table, target="spend", algorithm="linear", features=["income"], validation={"folds": 40}
    ).report

    x, y = table["income"].to_numpy(), table["spend"].to_numpy()
    errors = [
        y[k] - np.polyval(np.polyfit(np.delete(x, k), np.delete(y, k), 1), x[k]) for k in range(40)
    ]
    assert report["mse"] == approx(np.mean(np.square(errors)))


@pytest.mark.parametrize(
    "algorithm", ["logistic", "ordinal", "svm", "tree", "forest", "boosting", "neural_net"]
)
def test_rare_classes_do_not_break_validation(server, algorithm):
    table = TABLE.with_columns(grade=pl.Series([9, 8, 8, *(TABLE["churn"][3:] == "Yes").cast(int)]))

    version = server.train(
        table, target="grade", task="classification", algorithm=algorithm, features=FEATURES
    )

    assert version.details["classes"] == [0, 1, 8, 9]
    assert version.report["accuracy"] > 0.7
    assert "Only one row has the class 9" in version.warnings


def test_costs_choose_the_threshold_that_is_served(server):
    fields = {
        "target": "churn",
        "algorithm": "logistic",
        "features": FEATURES,
        "costs": {"false_positive": 1, "false_negative": 9},
    }

    chosen, assumed = (
        server.train(customers(3000), **fields),
        server.train(TABLE, **fields, validation=UNVALIDATED),
    )

    answer = chosen.predict(TABLE)
    assert answer["threshold"] == chosen.report["threshold"] == approx(0.1, abs=0.06)
    assert answer["predictions"] == [
        "Yes" if p >= answer["threshold"] else "No" for _, p in answer["probabilities"]
    ]
    assert assumed.details["threshold"] == 0.1


@pytest.mark.parametrize(
    ("target", "leak", "claim"),
    [
        ("churn", (pl.col("churn") == "Yes").cast(int) + pl.col("years") / 10, "gives away"),
        ("tier", pl.col("tier").str.to_uppercase(), "gives away"),
        ("spend", pl.col("spend").log(), "gives away"),
        ("cost", pl.col("cost") > 0, "tells zero from non-zero"),
    ],
    ids=["two", "many", "number", "zeros"],
)
def test_a_feature_that_gives_the_target_away_is_named(server, target, leak, claim):
    table = (
        customers().with_columns(cost=pl.col("cost") * pl.col("claims")).with_columns(later=leak)
    )

    warnings = server.train(
        table, target=target, algorithm="tree", features=[*FEATURES, "later"]
    ).report["warnings"]

    assert any(f"Possible leak: 'later' {claim}" in text for text in warnings)
    assert any("near-perfect" in text for text in warnings) == (target != "cost")


def test_a_sound_model_has_no_warnings(churn, spend, tier):
    assert [(one.details["warnings"], one.report["warnings"]) for one in (churn, spend, tier)] == [
        ([], [])
    ] * 3
