"""The linear families against statsmodels and scikit-learn."""

import csv

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.special import logit, softmax
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from tests.support.data import customers
from tests.support.server import UNVALIDATED, refusal

TABLE = customers(800).drop_nulls().with_columns(w=1 + pl.int_range(pl.len()) % 3)
TABLE = TABLE.with_columns(
    loss=pl.col("cost") * pl.col("claims"),
    is_churn=(pl.col("churn") == "Yes").cast(int),
    calls=pl.col("claims") + 3,
)
NUMBERS = ["income", "age"]
X = TABLE.select(NUMBERS).to_numpy()
F, L = sm.families, sm.families.links
pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")


def train(server, algorithm, target, params, table=TABLE, **fields):
    fields = {"features": NUMBERS, "validation": UNVALIDATED} | fields
    return server.train(table, algorithm=algorithm, target=target, params=params, **fields)


def column(version, name):
    return [row[name] for row in version.details["coefficients"]]


@pytest.mark.parametrize(
    ("params", "target", "family"),
    [
        ({"family": "gaussian"}, "cost", F.Gaussian()),
        ({"family": "gaussian", "link": "log"}, "cost", F.Gaussian(L.Log())),
        ({"family": "gaussian", "link": "inverse"}, "spend", F.Gaussian(L.InversePower())),
        ({"family": "binomial"}, "is_churn", F.Binomial()),
        ({"family": "binomial", "link": "probit"}, "is_churn", F.Binomial(L.Probit())),
        ({"family": "binomial", "link": "cloglog"}, "is_churn", F.Binomial(L.CLogLog())),
        ({"family": "poisson"}, "claims", F.Poisson()),
        ({"family": "poisson", "link": "identity"}, "calls", F.Poisson(L.Identity())),
        ({"family": "poisson", "link": "sqrt"}, "calls", F.Poisson(L.Sqrt())),
        ({"family": "negative_binomial", "theta": 2}, "claims", F.NegativeBinomial(alpha=0.5)),
        ({"family": "gamma"}, "cost", F.Gamma(L.Log())),
        ({"family": "gamma", "link": "inverse"}, "spend", F.Gamma()),
        ({"family": "inverse_gaussian"}, "cost", F.InverseGaussian(L.Log())),
        ({"family": "inverse_gaussian", "link": "inverse_squared"}, "calls", F.InverseGaussian()),
        ({"family": "tweedie", "power": 1.4}, "loss", F.Tweedie(var_power=1.4)),
    ],
    ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else "",
)
@pytest.mark.parametrize("weight_type", ["frequency", "precision"])
def test_every_family_and_link_matches_statsmodels(server, params, target, family, weight_type):
    version = train(server, "glm", target, params, weight="w", weight_type=weight_type)

    weights = {
        "freq_weights" if weight_type == "frequency" else "var_weights": TABLE["w"].to_numpy()
    }
    model = sm.GLM(TABLE[target].to_numpy(), sm.add_constant(X), family, **weights)
    is_free = params["family"] not in ("binomial", "poisson", "negative_binomial")
    fitted = model.fit(tol_criterion="params", rtol=1e-12, atol=0, use_t=is_free)
    answer = version.predict(TABLE)
    means = (
        np.array(answer["probabilities"])[:, 1] if "classes" in answer else answer["predictions"]
    )
    assert means == approx(fitted.mu)
    assert column(version, "estimate") == approx(fitted.params, rel=1e-6, abs=0)
    assert column(version, "std_error") == approx(fitted.bse, rel=1e-6, abs=0)
    assert column(version, "p_value") == approx(fitted.pvalues, rel=1e-3)
    assert column(version, "ci_low") == approx(fitted.conf_int()[:, 0], rel=1e-5, abs=0)
    assert version.details["statistics"]["deviance"] == approx(fitted.deviance)
    assert version.details["statistics"]["dispersion"] == approx(fitted.scale)
    if weight_type == "frequency":
        likelihood = model.loglike(
            fitted.params, fitted.deviance / TABLE["w"].sum() if is_free else 1
        )
        assert version.details["statistics"]["log_likelihood"] == approx(likelihood)


def test_theta_is_the_maximum_likelihood_estimate(server):
    version = train(server, "glm", "claims", {"family": "negative_binomial"})

    scaled = sm.add_constant(StandardScaler().fit_transform(X))
    fitted = sm.NegativeBinomial(TABLE["claims"].to_numpy(), scaled).fit(
        disp=0, gtol=1e-9, maxiter=200
    )
    assert version.details["params"]["theta"] == approx(1 / fitted.params[-1], rel=1e-4)
    assert version.details["statistics"]["aic"] == approx(fitted.aic)


@pytest.mark.parametrize("power", [1.2, 1.7])
def test_the_tweedie_power_is_recovered(server, power):
    random = np.random.default_rng(0)
    x = random.normal(size=20_000)
    mu, phi = np.exp(1 + 0.5 * x), 3.0
    events = random.poisson(mu ** (2 - power) / (phi * (2 - power)))
    y = random.gamma(events * (2 - power) / (power - 1), phi * (power - 1) * mu ** (power - 1))

    version = train(
        server,
        "glm",
        "y",
        {"family": "tweedie"},
        pl.DataFrame({"x": x, "y": 1000 * y}),
        features=["x"],
    )

    assert version.details["params"]["power"] == approx(power, abs=0.02)
    assert version.estimates["x"] == approx(0.5, abs=0.03)


def test_proportions_take_their_trials_as_weights(server):
    table = pl.DataFrame(
        {"dose": [1, 2, 3, 4, 5], "dead": [0.1, 0.2, 0.5, 0.75, 0.9], "n": [10, 20, 10, 12, 10]}
    )

    version = train(
        server, "glm", "dead", {"family": "binomial"}, table, features=["dose"], weight="n"
    )

    design = sm.add_constant(table["dose"].to_numpy())
    fitted = sm.GLM(
        table["dead"].to_numpy(), design, F.Binomial(), var_weights=table["n"].to_numpy()
    ).fit()
    assert version.predict(table)["predictions"] == approx(fitted.mu)
    assert column(version, "odds_ratio") == approx(np.exp(fitted.params))


@pytest.mark.parametrize(
    ("params", "peer"),
    [
        ({"penalty": "ridge", "alpha": 0.3}, Ridge(0.3 * len(X))),
        ({"penalty": "lasso", "alpha": 20}, ElasticNet(20, l1_ratio=1, tol=1e-14)),
        (
            {"penalty": "elastic_net", "alpha": 2, "l1_ratio": 0.8},
            ElasticNet(2, l1_ratio=0.8, tol=1e-14),
        ),
    ],
)
@pytest.mark.parametrize("solver", ["exact", "gradient_descent"])
def test_alpha_means_what_the_objective_says(server, params, peer, solver):
    version = train(server, "linear", "cost", params | {"solver": solver})

    scaled = StandardScaler().fit_transform(X)
    assert version.predict(TABLE)["predictions"] == approx(
        peer.fit(scaled, TABLE["cost"]).predict(scaled)
    )
    assert column(version, "std_error") == [None] * 3


@pytest.mark.parametrize("target", ["churn", "tier"])
@pytest.mark.parametrize(("penalty", "ratio"), [("ridge", 0), ("lasso", 1)])
def test_alpha_means_the_same_for_classes(server, target, penalty, ratio):
    version = train(server, "logistic", target, {"penalty": penalty, "alpha": 0.02})

    scaled = StandardScaler().fit_transform(X)
    peer = LogisticRegression(
        C=1 / (0.02 * len(X)),
        l1_ratio=ratio,
        solver="saga",
        tol=1e-10,
        max_iter=9999,
        random_state=0,
    )
    expected = peer.fit(scaled, TABLE[target]).predict_proba(scaled)
    assert np.array(version.predict(TABLE)["probabilities"]) == approx(expected, abs=1e-6)


def test_a_ridge_on_many_classes_reaches_the_minimum(server):
    random = np.random.default_rng(0)
    labels = np.arange(1200) % 40
    values = random.normal(size=(40, 15))[labels] + random.normal(size=(1200, 15))
    table = pl.DataFrame(values).with_columns(y=labels)
    scaled = StandardScaler().fit_transform(values)

    joint, against_first = (
        train(server, "logistic", "y", {}, table, features=None, multiclass=multiclass)
        for multiclass in ("softmax", "baseline")
    )

    C = 1 / (joint.details["params"]["alpha"] * 1200)
    peer = LogisticRegression(C=C, solver="newton-cholesky", tol=1e-12).fit(scaled, labels)
    assert joint.predict(table)["probabilities"] == approx(peer.predict_proba(scaled), abs=1e-4)
    # At the minimum, the penalty's slope cancels that of the loss.
    found = np.array(against_first.predict(table)["probabilities"])
    slopes = np.linalg.lstsq(scaled, np.log(found[:, 1:] / found[:, :1]))[0]
    pull = scaled.T @ (np.eye(40)[labels] - found)[:, 1:] / 1200
    assert against_first.details["params"]["alpha"] * slopes == approx(pull, abs=1e-6)


@pytest.mark.parametrize("width", [12, 600])
def test_the_lasso_shows_its_path_and_what_it_dropped(server, width):
    random = np.random.default_rng(0)
    table = pl.DataFrame(random.normal(size=(300, width)), [f"x{n}" for n in range(width)])
    table = table.with_columns(y=3 * pl.col("x0") - 2 * pl.col("x1") + random.normal(size=300))

    details = train(server, "linear", "y", {"penalty": "lasso"}, table, features=None).details

    zeros = [row["term"] for row in details["coefficients"] if row["estimate"] == 0]
    assert details["dropped"] == zeros
    assert len(zeros) >= max(1, width - 60)
    assert not {"x0", "x1"} & set(zeros)
    assert (
        details["params"]["alpha"]
        == min(details["path"], key=lambda point: point["cv_loss"])["alpha"]
    )


def test_polynomials_and_interactions_match_least_squares(server):
    table = TABLE.with_columns(pl.col("income") / 10_000, pl.col("age") / 10)

    version = train(server, "linear", "cost", {"degree": 3, "interactions": True}, table)

    expansion = PolynomialFeatures(3).fit(X)
    names = [name.replace(" ", ":") for name in expansion.get_feature_names_out(NUMBERS)]
    fitted = sm.OLS(
        table["cost"].to_numpy(), expansion.transform(table.select(NUMBERS).to_numpy())
    ).fit()
    assert version.estimates == approx(
        dict(zip(["(Intercept)", *names[1:]], fitted.params, strict=True))
    )
    assert sorted(column(version, "std_error")) == approx(sorted(fitted.bse))


def test_coefficients_reproduce_predictions_with_gaps_levels_and_pairs(server):
    params = {"degree": 2, "interactions": [["region", "age"]]}
    table = customers()

    version = train(server, "linear", "cost", params, table, features=["age", "region"])

    def value(row, factor):
        name, _, level = factor.partition("=")
        if level:
            return row[name] is None if level == "(missing)" else row[name] == level
        return 1 if name == "(Intercept)" else (row["age"] or 0) ** (2 if "^" in name else 1)

    by_hand = [
        sum(
            b * np.prod([value(row, f) for f in term.split(":")])
            for term, b in version.estimates.items()
        )
        for row in table.to_dicts()
    ]
    assert "age:region=south" in version.estimates
    assert version.details["reference_levels"] == {"region": "north"}
    assert version.predict(table)["predictions"] == approx(by_hand)


@pytest.mark.parametrize(("degree", "noise"), [(1, 1.0), (3, 1.0), (4, 0.0)])
def test_cross_validation_finds_the_degree(server, degree, noise):
    random = np.random.default_rng(degree)
    x = random.uniform(-3, 3, 200)
    table = pl.DataFrame({"x": x, "y": x**degree - 2 * x + noise * random.normal(size=200)})

    version = train(server, "linear", "y", {"degree": "cv"}, table, features=["x"])

    assert version.details["params"]["degree"] == degree


@pytest.mark.parametrize(
    ("algorithm", "target", "params"),
    [
        ("linear", "spend", {}),
        ("linear", "cost", {"degree": 6}),
        ("logistic", "churn", {"penalty": "none"}),
        ("logistic", "tier", {}),
        ("glm", "claims", {"family": "poisson"}),
    ],
)
def test_gradient_descent_reaches_the_exact_fit(server, algorithm, target, params):
    fields = {"features": [*NUMBERS, "region"]}
    exact = train(server, algorithm, target, params, **fields)

    version = train(server, algorithm, target, params | {"solver": "gradient_descent"}, **fields)

    losses = [point["loss"] for point in version.details["loss_curve"]]
    assert column(version, "estimate") == approx(column(exact, "estimate"), rel=1e-6, abs=0)
    assert np.diff(losses).max() <= 1e-12 * losses[0]
    assert "converge" not in version.warnings


def test_a_given_rate_takes_plain_steps_and_says_if_they_fall_short(server):
    version = train(
        server, "linear", "cost", {"solver": "gradient_descent", "learning_rate": 0.1, "epochs": 5}
    )

    scaled, y = StandardScaler().fit_transform(X), TABLE["cost"].to_numpy()
    slopes = np.zeros(2)
    for _ in range(5):
        slopes -= 0.1 * scaled.T @ (y.mean() + scaled @ slopes - y) / len(y)
    assert column(version, "estimate")[1:] == approx(slopes / X.std(axis=0))
    assert len(version.details["loss_curve"]) == 6
    assert "did not converge" in version.warnings


@pytest.mark.parametrize(
    ("algorithm", "target", "rate"), [("linear", "cost", 2.5), ("logistic", "churn", 500)]
)
def test_a_rate_that_diverges_fails_with_advice(server, algorithm, target, rate):
    params = {"solver": "gradient_descent", "learning_rate": rate}

    response = server.submit(
        TABLE, algorithm=algorithm, target=target, params=params, features=NUMBERS
    )

    assert "Lower the rate" in refusal(response)
    assert response.json()["job"]["status"] == "failed"


def test_aliased_terms_are_dropped_and_named(server):
    table = TABLE.with_columns(months=12 * pl.col("age") + 1, is_south=pl.col("region") == "south")

    version = train(
        server, "linear", "cost", {}, table, features=["age", "region", "months", "is_south"]
    )

    plain = train(server, "linear", "cost", {}, features=["age", "region"])
    assert version.details["aliased"] == ["months", "is_south=true"]
    assert "'months'" in version.warnings
    assert version.estimates == approx(plain.estimates)


def test_a_level_with_no_claims_is_named_as_separation(server):
    table = TABLE.with_columns(claims=pl.col("claims") * (pl.col("region") != "east"))

    version = train(
        server, "glm", "claims", {"family": "poisson"}, table, features=["age", "region"]
    )

    assert "Separation: 'region=east' can" in version.warnings
    assert [row["term"] for row in version.details["coefficients"] if row["std_error"] is None] == [
        "region=east"
    ]


def test_softmax_and_baseline_are_one_model_without_a_penalty(server):
    joint, baseline = (
        train(server, "logistic", "tier", {"penalty": "none"}, multiclass=way)
        for way in ("softmax", "baseline")
    )

    assert set(column(baseline, "class")) == {"low", "mid"}
    assert np.reshape(column(joint, "estimate"), (3, 3)).sum(axis=0) == approx(0, abs=1e-9)
    assert np.array(joint.predict(TABLE)["probabilities"]) == approx(
        np.array(baseline.predict(TABLE)["probabilities"])
    )


@pytest.mark.parametrize("normalize", ["softmax", "sum"])
def test_one_vs_rest_combines_the_binary_models(server, normalize):
    params = {"penalty": "none", "link": "probit"}

    version = train(
        server, "logistic", "tier", params, multiclass="one_vs_rest", normalize=normalize
    )

    family, design = F.Binomial(L.Probit()), sm.add_constant(X)
    fits = [
        sm.GLM((TABLE["tier"] == k).to_numpy(), design, family).fit(tol=1e-13)
        for k in version.details["classes"]
    ]
    own = np.column_stack([fit.mu for fit in fits])
    expected = (
        softmax(logit(own), axis=1) if normalize == "softmax" else own / own.sum(axis=1)[:, None]
    )
    assert np.array(version.predict(TABLE)["probabilities"]) == approx(expected, abs=1e-6)


def test_several_targets_are_each_their_own_model(server):
    table = TABLE.with_columns(cost=pl.when(pl.col("w") > 1).then("cost"))

    both = train(server, "linear", ["spend", "cost"], {}, table, validation={})

    answer = both.predict(TABLE.head(5), interval=0.8, explain=True)
    assert answer["targets"] == ["spend", "cost"]
    assert np.shape(answer["intervals"]) == (5, 2, 2)
    for place, target in enumerate(answer["targets"]):
        alone = train(server, "linear", target, {}, table, validation={})
        assert np.array(answer["predictions"])[:, place] == approx(
            alone.predict(TABLE.head(5))["predictions"]
        )
        assert both.report["targets"][target]["rmse"] == approx(alone.report["rmse"])
        assert both.assess(table)["targets"][target]["mae"] == approx(alone.assess(table)["mae"])
        assert answer["explanations"][0][place]["score"] == approx(answer["predictions"][0][place])


def test_the_rating_table_multiplies_out_to_the_prediction(server):
    table = TABLE.with_columns(pl.col("region").replace("west", "=1+1"))
    fields = {"features": ["region"], "exposure": "years", "reference_levels": {"region": "east"}}
    version = train(server, "glm", "claims", {"family": "poisson"}, table, **fields, validation={})

    text = server.http.get(f"{version.path}/rating-table.csv").text

    rows = {row["level"]: row for row in csv.DictReader(text.splitlines())}
    assert list(rows) == ["", "east", "'=1+1", "north", "south"]
    assert (rows["east"]["is_base"], float(rows["east"]["relativity"])) == ("true", 1)
    south = table.filter(region="south")
    rate = south["claims"].sum() / south["years"].sum()
    assert float(rows[""]["relativity"]) * float(rows["south"]["relativity"]) == approx(rate)
    band = next(one for one in version.report["actual_vs_expected"] if one["level"] == "south")
    assert (band["actual"], band["weight"]) == approx((rate, south["years"].sum()))


def test_a_large_sparse_fit_from_a_rough_start_is_the_exact_one(server):
    random = np.random.default_rng(0)
    level = random.choice(
        40, 210_000, p=np.geomspace(1, 0.001, 40) / np.geomspace(1, 0.001, 40).sum()
    )
    table = pl.DataFrame(
        {"zone": np.char.add("z", level.astype(str)), "y": random.poisson(1 + level / 10)}
    )

    version = train(server, "glm", "y", {"family": "poisson"}, table, features=["zone"])

    means = table.group_by("zone").agg(pl.col("y").mean())
    assert version.predict(means)["predictions"] == approx(means["y"].to_list(), rel=1e-8)
