"""Tables on which a careless validation, baseline or default would mislead."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from sklearn.metrics import r2_score, roc_auc_score

from tests.support.server import refusal


@pytest.mark.parametrize("algorithm", ["logistic", "boosting", "tree"])
def test_a_table_of_counts_is_validated_as_its_cases(server, algorithm):
    shares = {"a": 0.2, "b": 0.4, "c": 0.6, "d": 0.8}
    rows = [
        {"zone": zone, "kind": kind, "y": y, "n": round(1000 * (share if y else 1 - share))}
        for zone, share in shares.items()
        for kind in "uvw"
        for y in (0, 1)
    ]

    version = server.train(pl.DataFrame(rows), target="y", weight="n", algorithm=algorithm)

    answer = version.predict([[zone, "u"] for zone in shares])
    assert np.array(answer["probabilities"])[:, 1] == approx(list(shares.values()), abs=0.03)
    assert version.report["auc"] == approx(0.75, abs=0.02)


def test_weights_do_not_put_a_row_on_both_sides_of_a_split(server):
    random = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "x": random.normal(size=400),
            "y": random.normal(size=400),
            "n": random.integers(1, 9, 400),
        }
    )

    assert server.train(table, target="y", weight="n", algorithm="forest").report["r2"] < 0


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
def test_the_baseline_has_the_offset_too(server, family):
    random = np.random.default_rng(0)
    offset = random.normal(0, 2, 1000)
    y = {
        "gaussian": offset + random.normal(0, 0.05, 1000),
        "poisson": random.poisson(np.exp(offset)),
        "binomial": random.logistic(size=1000) < offset,
    }[family]
    table = pl.DataFrame({"x": random.normal(size=1000), "o": offset, "y": y})

    report = server.train(
        table, target="y", offset="o", algorithm="glm", params={"family": family}
    ).report

    loss = "log_loss" if family == "binomial" else "deviance"
    assert report[loss] == approx(report["baseline"][loss], rel=0.02)
    assert "near-perfect" not in " ".join(report["warnings"])
    assert family != "poisson" or abs(report["gini"]) < 0.03


@pytest.mark.parametrize("algorithm", ["glm", "boosting"])
@pytest.mark.parametrize("claims", [1, 3])
def test_folds_with_no_claims_do_not_break_the_job(server, algorithm, claims):
    table = pl.DataFrame(
        {"x": np.random.default_rng(0).normal(size=500), "y": 2.5 * (np.arange(500) < claims)}
    )

    version = server.train(table, target="y", algorithm=algorithm, params={"family": "tweedie"})

    assert version.report["rows"] == 500


@pytest.mark.parametrize("field", ["weight", "exposure"])
def test_trials_give_the_binomials_own_likelihood(server, field):
    random = np.random.default_rng(0)
    x, trials = random.normal(size=200), random.integers(1, 30, 200)
    hits = random.binomial(trials, 1 / (1 + np.exp(-x)))
    table = pl.DataFrame({"x": x, "n": trials, "y": hits / trials if field == "weight" else hits})

    version = server.train(
        table, target="y", algorithm="glm", params={"family": "binomial"}, **{field: "n"}
    )

    fitted = sm.GLM(
        np.column_stack([hits, trials - hits]), sm.add_constant(x), sm.families.Binomial()
    ).fit()
    statistics = version.details["statistics"]
    assert (statistics["aic"], statistics["df_residual"]) == approx((fitted.aic, 198))


def test_overdispersion_and_relative_weights_are_named(server):
    random = np.random.default_rng(0)
    table = pl.DataFrame(
        {"x": random.normal(size=400), "y": random.negative_binomial(0.5, 0.1, 400), "w": 1 / 400}
    )
    fields = {"target": "y", "algorithm": "glm", "params": {"family": "poisson"}, "features": ["x"]}

    assert "overdispersion" in server.train(table, **fields).warnings
    assert "`weight_type`" in server.train(table, **fields, weight="w").warnings


@pytest.mark.parametrize("algorithm", ["svm", "neural_net"])
def test_one_wild_value_does_not_flatten_a_feature(server, algorithm):
    x = np.random.default_rng(0).normal(size=500)
    table = pl.DataFrame({"x": np.append(999_999, x[1:]), "y": 2 * x})

    version = server.train(table, target="y", algorithm=algorithm)

    assert r2_score(2 * x, version.predict(x[:, None].tolist())["predictions"]) > 0.95
    assert "limit of 1e100" in refusal(
        server.submit(table.with_columns(pl.col("x") * 1e300), target="y")
    )


def test_an_svm_ranks_a_rare_class(server):
    random = np.random.default_rng(0)
    X = random.normal(size=(8000, 3))
    table = pl.DataFrame(X).with_columns(y=random.logistic(size=8000) < 1.5 * X[:, 0] - 5)

    answer = server.train(table.head(2000), target="y", algorithm="svm").predict(table.tail(6000))

    chances = np.array(answer["probabilities"])[:, 1]
    assert roc_auc_score(table["y"][2000:], chances) > 0.8
    assert chances.mean() == approx(table["y"].mean(), rel=0.4)


def test_a_leak_with_some_wrong_rows_is_named(server):
    random = np.random.default_rng(0)
    y = random.random(2000) < 0.3
    table = pl.DataFrame(
        {"x": random.normal(size=2000), "copy": y ^ (random.random(2000) < 0.01), "y": y}
    )

    assert "Possible leak: 'copy'" in server.train(table, target="y", algorithm="logistic").warnings


def test_intervals_hold_their_coverage_on_a_skewed_target_and_vanish_with_the_exposure(server):
    def draw(rows, seed):
        random = np.random.default_rng(seed)
        x, years = random.normal(size=rows), random.uniform(0.5, 2, rows)
        return pl.DataFrame(
            {"x": x, "years": years, "y": years * np.exp(5 + x + 1.5 * random.normal(size=rows))}
        )

    new, coverages = draw(5000, 99), []
    for seed in range(4):
        version = server.train(
            draw(1500, seed),
            target="y",
            exposure="years",
            algorithm="glm",
            params={"family": "gamma"},
        )
        low, high = np.transpose(version.predict(new, interval=0.9)["intervals"])
        coverages.append(np.mean((low <= new["y"].to_numpy()) & (new["y"].to_numpy() <= high)))

    assert 0.88 <= min(coverages) <= max(coverages) <= 0.93
    assert version.predict([[0, 0]], interval=0.9)["intervals"] == [[0, 0]]


def test_intervals_cover_short_and_long_exposures_alike(server):
    def draw(rows, seed):
        random = np.random.default_rng(seed)
        x, years = random.normal(size=rows), np.minimum(1, random.uniform(0.01, 1.3, rows))
        return pl.DataFrame({"x": x, "years": years, "y": random.poisson(0.15 * years)})

    fields = {"algorithm": "glm", "params": {"family": "poisson"}, "exposure": "years"}
    version, new = server.train(draw(10_000, 0), target="y", **fields), draw(20_000, 1)

    low, high = np.transpose(version.predict_file(new, interval=0.9)["intervals"])
    by_exposure = (
        new.with_columns(covered=pl.col("y").is_between(pl.Series(low), pl.Series(high)))
        .group_by((4 * pl.col("years")).floor())
        .agg(pl.col("covered").mean(), no_claim=(pl.col("y") == 0).mean())
    )
    assert by_exposure["covered"].min() >= 0.885
    # Counts are whole, so an interval that holds 0 covers every row with no claim.
    assert (by_exposure["covered"] <= by_exposure["no_claim"].clip(0.93)).all()
