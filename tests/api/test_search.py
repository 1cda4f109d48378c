"""`auto` and `tune`. No test here judges a time."""

import json

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.metrics import log_loss, mean_poisson_deviance, root_mean_squared_error

from tests.support.data import FEATURES, customers
from tests.support.server import UNVALIDATED, Command, Server, is_running, refusal, wait_until

NEW = customers(5000, seed=1)
BRIEF = {"time_limit": 4}


def train(server, table=None, *, params=BRIEF, **fields):
    table = customers() if table is None else table
    return server.train(
        table, params=params, **{"features": FEATURES, "algorithm": "auto"} | fields
    )


def scored(version):
    return [entry for entry in version.details["leaderboard"] if entry["status"] == "scored"]


@pytest.fixture(scope="module")
def blend(server):
    return train(server, target="tier", params={"time_limit": 10})


def test_a_searchs_report_tracks_new_rows(blend):
    answer, report = blend.predict(NEW), blend.report
    low, high = report["confidence"]["log_loss"]

    assert (
        low < log_loss(NEW["tier"], answer["probabilities"]) < high < report["baseline"]["log_loss"]
    )
    assert report["rows"] == 600
    assert "made on other rows" in report["validation"]["description"]
    assert {one["feature"] for one in report["importance"]} == set(FEATURES)


def test_the_leaderboard_ranks_candidates_that_can_each_be_trained_alone(server, blend):
    entries = scored(blend)

    assert [one["score"] for one in entries] == sorted(one["score"] for one in entries)
    assert sum(one["weight"] for one in entries) == approx(1)
    assert blend.job["best"]["metric"] == "log_loss"
    for one in {one["algorithm"]: one for one in entries}.values():
        low, high = one["interval"]
        assert min(one["fit_seconds"], one["latency_us"]) > 0
        job = server.post("/models", one["request"] | {"name": "alone"}, wait=120)
        alone = server.get(f"/models/alone/versions/{job['version']}")
        assert alone["algorithm"] == one["algorithm"]
        assert alone["metrics"]["log_loss"] == approx(one["score"], abs=high - low)


def test_a_blend_gives_sets_explanations_and_plots(server, blend):
    answer = blend.predict(NEW.head(5), explain=True)
    sets = blend.predict(NEW, interval=0.9)["sets"]

    for one, shares in zip(answer["explanations"], answer["probabilities"], strict=True):
        if one["scale"] == "probability":
            assert one["base"] + sum(one["contributions"].values()) == approx(max(shares))
    assert (
        0.87 < np.mean([label in own for label, own in zip(NEW["tier"], sets, strict=True)]) < 0.96
    )
    for kind in ("calibration", "importance", "effects"):
        assert server.http.get(f"/metrics/{blend.name}/plots/{kind}.svg").is_success


def test_among_many_idle_features_a_lasso_leads(server):
    random = np.random.default_rng(0)
    table = pl.DataFrame(X := random.normal(size=(150, 120)))
    table = table.with_columns(y=2 * X[:, 0] - X[:, 1] + random.normal(size=150))

    params = {"time_limit": 60, "algorithms": ["linear"]}
    version = server.train(table, target="y", algorithm="auto", params=params)

    assert scored(version)[0]["params"]["penalty"] == "lasso"
    assert version.report["rmse"] < 1.25


def test_rates_keep_their_exposure_and_stay_positive(server):
    version = train(server, target="claims", exposure="years")

    answer = version.predict(NEW, interval=0.9)
    low, high = version.report["confidence"]["deviance"]
    doubled = version.predict(NEW.with_columns(pl.col("years") * 2))["predictions"]
    assert version.details["params"]["metric"] == "deviance"
    assert low < mean_poisson_deviance(NEW["claims"], answer["predictions"]) < high
    assert doubled == approx(2 * np.array(answer["predictions"]))
    assert np.min(answer["intervals"]) == 0


def test_a_log_link_does_not_explode_on_a_far_out_row(server):
    random = np.random.default_rng(0)
    x = random.normal(size=600)
    table = pl.DataFrame({"x": x, "y": random.gamma(20, np.exp(x))})

    version = train(
        server, table, target="y", features=["x"], params=BRIEF | {"algorithms": ["glm"]}
    )

    usual, far_out = version.predict([{"x": 1}, {"x": 30}])["predictions"]
    assert usual == approx(20 * np.e, rel=0.1)
    assert far_out <= table["y"].max() * 1.000001


def test_rows_of_one_group_never_teach_each_other(server):
    random = np.random.default_rng(0)
    shop = np.repeat(np.arange(60), 10)
    table = pl.DataFrame(
        {"shop": shop, "size": random.normal(size=60)[shop], "y": random.normal(size=60)[shop]}
    )

    version = train(server, table, target="y", features=["size"], validation={"group": "shop"})

    assert version.report["r2"] < 0.15


def test_validation_by_time_scores_later_rows_and_serves_what_they_taught(server):
    step = np.arange(800)
    x = np.random.default_rng(0).normal(size=800)
    table = pl.DataFrame({"day": step + 0.5, "x": x, "y": 10.0 * (step >= 650) + 5 * x})
    fields = {"features": ["day", "x"], "params": {"algorithms": ["linear"], "time_limit": 60}}

    version = train(server, table, target="y", validation={"time": "day"}, **fields)

    assert (version.report["rows"], version.report["rmse"] > 8) == (200, True)
    assert version.predict([{"day": 790, "x": 0}])["predictions"][0] > 4


def test_weights_rare_classes_and_another_metric_are_respected(server):
    table = customers().with_columns(w=pl.when(pl.col("tier") == "high").then(20).otherwise(1))
    table[0, "tier"] = "lone"

    version = train(server, table, target="tier", weight="w", params=BRIEF | {"metric": "auc"})

    answer = version.predict(NEW)
    shares = dict(zip(answer["classes"], np.mean(answer["probabilities"], axis=0), strict=True))
    assert shares["high"] > 1.3 * (NEW["tier"] == "high").mean()
    assert 0 < shares["lone"] < 0.05
    assert {one["metric"] for one in scored(version)} == {"auc"}


def test_several_targets_a_second_dataset_and_no_validation(server):
    other = server.upload(NEW)["id"]

    checked = train(server, target=["spend", "cost"], validation={"dataset": other})
    unchecked = train(server, target="spend", validation=UNVALIDATED, params={"time_limit": 1})

    spend = np.array(checked.predict(NEW)["predictions"])[:, 0]
    assert checked.report["targets"]["spend"]["rmse"] == approx(
        root_mean_squared_error(NEW["spend"], spend)
    )
    assert {one["target"] for one in scored(checked)} == {"spend", "cost"}
    assert unchecked.details["metrics"] == {}


def test_the_default_algorithm_is_auto(server):
    order = {"name": "by-default", "dataset": server.upload(customers())["id"], "target": "churn"}

    server.post("/models", order | {"params": {"time_limit": 1}}, wait=120)

    assert server.get("/models/by-default/versions/1")["algorithm"] == "auto"


@pytest.mark.parametrize("rows", [3, 8])
def test_a_handful_of_rows_still_gives_a_model(server, rows):
    table = pl.DataFrame({"x": np.arange(rows) + 0.5, "y": 2.5 * np.arange(rows)})

    low, high = train(server, table, target="y", features=["x"]).predict(table[[0, -1]])[
        "predictions"
    ]

    assert low < high


def test_a_bound_on_latency_that_nothing_meets_gives_the_quickest_model(server):
    version = train(server, target="spend", params=BRIEF | {"max_latency_us": 0.01})

    assert [one["weight"] for one in scored(version) if one["weight"]] == [1]
    assert "max_latency_us" in version.warnings


def test_tuning_keeps_what_was_given_and_serves_an_ordinary_version(server):
    x = np.random.default_rng(0).normal(size=(400, 3))
    table = pl.DataFrame(x, ["a", "b", "c"]).with_columns(y=x[:, 0] * x[:, 1] + 0.1 * x[:, 2])
    params = {"tune": True, "penalty": "ridge"}

    version = server.train(table, target="y", algorithm="linear", params=params)

    assert {one["params"]["penalty"] for one in scored(version)} == {"ridge"}
    assert version.details["params"]["interactions"] is True
    assert version.estimates["a:b"] == approx(1, abs=0.01)


@pytest.mark.parametrize("algorithm", ["boosting", "neural_net", "forest"])
def test_other_algorithms_can_be_tuned(server, algorithm):
    version = train(
        server, target="churn", algorithm=algorithm, params={"tune": True, "time_limit": 3}
    )

    assert {one["algorithm"] for one in version.details["leaderboard"]} == {algorithm}
    assert version.assess(NEW)["auc"] > 0.88


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"params": {"algorithms": ["forrest"]}}, "Did you mean 'forest'?"),
        ({"params": {"algorithms": ["linear"]}}, "does no classification"),
        ({"params": {"algorithms": ["forest"]}, "offset": "years"}, "takes no `offset`"),
        ({"params": {"metric": "rmse"}, "task": "classification"}, "not for classification"),
        ({"params": {"trees": 5}}, "`params.trees` is unknown"),
        ({"params": {"time_limit": 10**6}}, "`params.time_limit`"),
        ({"params": {"time_limit": 4000}}, "FITSERVE_FIT_TIMEOUT_SECONDS"),
        ({"algorithm": "forest", "params": {"time_limit": 5}}, "no effect without `tune`"),
    ],
)
def test_a_search_that_cannot_work_is_refused_at_once(server, fields, cause):
    assert cause in refusal(
        server.submit(customers(), target="churn", wait=0, **{"algorithm": "auto"} | fields)
    )


def test_searches_hold_up_no_other_job_and_end_whole_when_cancelled(server):
    table, order = (
        customers(30_000),
        {"target": "tier", "algorithm": "auto", "params": {"time_limit": 3000}},
    )
    jobs = [server.submit(table, wait=0, **order).json()["id"] for _ in range(2)]
    wait_until(lambda: all(server.get(f"/jobs/{job}")["best"] for job in jobs))

    server.train(customers(), target="spend", algorithm="linear")
    family = server.fits()
    cancelled = [server.post(f"/jobs/{job}/cancel") for job in jobs]

    assert cancelled[0]["best"]["score"] < 1
    assert len(family) > 2
    wait_until(lambda: not any(map(is_running, family)) and not server.fits())


def test_an_idle_worker_takes_some_of_the_candidates(tmp_path):
    with Server(tmp_path) as server, Command(tmp_path, "worker") as other:
        other.wait_for("worker ready")

        version = train(server, customers(2000), target="spend", params={"time_limit": 25})

        assert {one["by_another_worker"] for one in scored(version)} == {True, False}
        assert version.assess(NEW)["r2"] > 0.85
        wait_until(lambda: not other.fits() and not server.fits())
        assert "fault" not in server.output + other.output, json.dumps(other.output)
