"""What is particular to the trees, the SVM and the network."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import euclidean_distances

from fitserve.algorithms.backprop import Trainer
from fitserve.schemas.params import NeuralNetParams
from fitserve.scoring.links import Binary, Mean, Softmax
from tests.support.data import FEATURES, customers
from tests.support.server import UNVALIDATED, refusal


@pytest.mark.parametrize("algorithm", ["tree", "forest", "boosting"])
def test_trees_tell_apart_seconds_that_float32_cannot(server, algorithm):
    seconds = 1_700_000_000 + np.arange(100)
    table = pl.DataFrame({"time": seconds, "late": seconds >= 1_700_000_050})

    version = server.train(table, target="late", algorithm=algorithm, validation=UNVALIDATED)

    assert version.predict([[1_700_000_045], [1_700_000_055]])["predictions"] == [False, True]


@pytest.mark.parametrize("algorithm", ["svm", "tree", "forest", "boosting", "neural_net"])
@pytest.mark.parametrize(("shift", "scale"), [(1e12, 1), (0, 1e-12)])
def test_a_target_of_any_scale_is_learnt_with_its_curve(server, algorithm, shift, scale):
    x = np.random.default_rng(0).uniform(-3, 3, 600)

    version = server.train(
        pl.DataFrame({"x": x, "y": shift + scale * np.sin(2 * x)}), target="y", algorithm=algorithm
    )

    assert version.report["r2"] > 0.95


def test_a_gap_that_training_never_had_is_not_read_as_zero(server):
    version = server.train(customers(), target="spend", features=FEATURES, validation=UNVALIDATED)

    gap, typical = version.predict(
        [[None, 40, "west"], [customers()["income"].median(), 40, "west"]]
    )["predictions"]
    assert version.details["algorithm"] == "boosting"
    assert gap == typical


@pytest.mark.parametrize(
    ("family", "target"), [("poisson", "claims"), ("gamma", "cost"), ("tweedie", "claims")]
)
def test_boosting_fits_a_family_under_a_monotone_constraint(server, family, target):
    table, params = customers(2000), {"family": family, "monotone": {"income": 1}}

    version = server.train(
        table,
        target=target,
        params=params,
        features=FEATURES,
        exposure="years" if target == "claims" else None,
    )

    rows = [{"income": x, "age": 40, "region": "west", "years": 1} for x in range(0, 100_000, 500)]
    curve = version.predict(rows)["predictions"]
    assert min(curve) > 0
    assert np.diff(curve).min() >= 0
    assert version.report["deviance"] < 0.9 * version.report["baseline"]["deviance"]
    assert sum(version.predict(table)["predictions"]) == approx(table[target].sum(), rel=0.05)


def test_boosting_adds_the_offset_before_the_link(server):
    table = customers(2000).with_columns(log_years=pl.col("years").log())
    fields = {"target": "claims", "params": {"family": "poisson"}, "features": FEATURES}

    by_offset, by_exposure = (
        server.train(table, **fields, offset="log_years"),
        server.train(table, **fields, exposure="years"),
    )

    assert by_offset.report["deviance"] == approx(by_exposure.report["deviance"], rel=0.02)


@pytest.mark.parametrize("activation", ["relu", "tanh", "logistic"])
@pytest.mark.parametrize(("link", "outputs"), [(Mean(), 1), (Binary(), 1), (Softmax(), 3)])
def test_backpropagation_matches_finite_differences(activation, link, outputs):
    random = np.random.default_rng(0)
    Z, y = random.normal(size=(30, 3)).astype(np.float32), random.integers(max(2, outputs), size=30)
    params = NeuralNetParams(hidden=[4, 3], activation=activation, l2=0)
    trainer = Trainer(
        Z, y, random.uniform(0.5, 2, 30), np.zeros(30), link, np.zeros(outputs), params, 0
    )
    rows = np.arange(30)
    trainer._state[0] = point = random.normal(size=trainer._gradient.shape).astype(np.float32)
    direction = random.normal(size=len(point))

    trainer._find_gradient(rows)

    def loss(step):
        scores = trainer.forward(Z, trainer._views(point + step * direction))[-1]
        return trainer._errors(scores, rows)[0] / 30

    assert trainer._gradient @ direction == approx((loss(1e-7) - loss(-1e-7)) / 2e-7, rel=1e-4)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_a_strong_penalty_flattens_the_network(server, penalty):
    table = customers()
    fields = {
        "target": "spend",
        "algorithm": "neural_net",
        "features": FEATURES,
        "validation": UNVALIDATED,
    }

    weak, strong = (
        server.train(table, **fields, params={penalty: size, "early_stopping": False})
        for size in (1e-4, 5)
    )

    assert np.std(weak.predict(table)["predictions"]) > 0.9 * table["spend"].std()
    assert np.std(strong.predict(table)["predictions"]) < 0.01 * table["spend"].std()
    assert weak.details["loss_curve"][-1]["loss"] < weak.details["loss_curve"][0]["loss"] / 2


@pytest.mark.parametrize("kernel", ["rbf", "laplace"])
def test_kernel_ridge_equals_scikit_learns(server, kernel):
    random = np.random.default_rng(0)
    X, y, weight = random.normal(size=(200, 2)), random.normal(size=200), random.uniform(1, 2, 200)
    table = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "w": weight})
    params = {"kernel": kernel, "gamma": 0.7, "alpha": 0.3, "relevance": False}

    version = server.train(
        table,
        target="y",
        weight="w",
        algorithm="kernel_ridge",
        params=params,
        validation=UNVALIDATED,
    )

    centre, mean = np.average(X, 0, weight), np.average(y, 0, weight)
    Z = np.arcsinh((X - centre) / np.sqrt(np.average((X - centre) ** 2, 0, weight)))
    squares = 0.7 * euclidean_distances(Z, squared=True)
    K = np.exp(-squares if kernel == "rbf" else -np.sqrt(squares + 1e-4))
    peer = KernelRidge(0.3, kernel="precomputed").fit(K, y - mean, weight / weight.mean())
    assert version.predict(table)["predictions"] == approx(mean + peer.predict(K), abs=1e-7)


def test_relevance_finds_the_features_that_matter(server):
    X = np.random.default_rng(0).normal(size=(500, 20))
    table = pl.DataFrame(X).with_columns(y=X[:, 0] * X[:, 1])

    plain, stretched = (
        server.train(
            table, target="y", algorithm="kernel_ridge", params={"relevance": asked}
        ).report
        for asked in (False, True)
    )

    assert plain["r2"] < 0.6 < 0.9 < stretched["r2"]


def test_a_network_that_diverges_fails_with_advice(server):
    response = server.submit(
        customers(),
        target="spend",
        algorithm="neural_net",
        params={"learning_rate": 500},
        features=FEATURES,
    )

    assert "learning_rate" in refusal(response)


@pytest.mark.parametrize(("algorithm", "accuracy"), [("neural_net", 0.9), ("tree", 0.6)])
def test_a_thousand_classes_give_a_small_report_and_small_answers(server, algorithm, accuracy):
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(1000), 8)
    table = pl.DataFrame(random.normal(size=(1000, 16))[labels] + random.normal(0, 0.1, (8000, 16)))
    table = table.with_columns(label=np.char.add("c", labels.astype(str)))

    version = server.train(table, target="label", algorithm=algorithm)

    report = server.http.get(f"/metrics/{version.name}")
    answer = version.predict(table.head(1), top_k=3)
    assert report.json()["accuracy"] > accuracy
    assert len(report.content) < 50_000
    assert len(answer["top"][0]) == 3
    assert "probabilities" not in answer
    for fields in (
        {"algorithm": "forest"},
        {"algorithm": "svm"},
        {"algorithm": "logistic", "multiclass": "one_vs_rest"},
    ):
        assert "`neural_net`" in refusal(server.submit(table, target="label", wait=0, **fields))


@pytest.mark.parametrize("scale", [1e-45, 1e-200])
def test_boosting_sees_numbers_that_lightgbm_takes_for_zero(server, scale):
    x = np.arange(-50.0, 50)
    table = pl.DataFrame({"x": x * scale, "y": (x < 0) | (x > 25)})

    version = server.train(table, target="y", validation=UNVALIDATED)

    rows = [[value * scale] for value in (-20, 0, 10, 40)]
    assert version.predict(rows)["predictions"] == [True, False, False, True]


def test_boosting_never_draws_an_empty_bag(server):
    params = {"subsample": 0.01, "trees": 200, "early_stopping": False}

    version = server.train(customers(100), target="spend", params=params, validation=UNVALIDATED)

    assert version.details["params"]["subsample"] == 0.4


def test_boosting_takes_costs_and_weights_beyond_float32(server):
    x = np.arange(100.0)
    table = pl.DataFrame({"x": x, "cost": np.append(1e-60, x[1:]), "late": x > 50})
    fields = {"features": ["x"], "validation": UNVALIDATED}

    costs = server.train(table, target="cost", params={"family": "gamma"}, **fields)
    odds = server.train(
        table.with_columns(w=1 + 1e20 * pl.col("late")), target="late", weight="w", **fields
    )

    assert costs.predict([[70]])["predictions"] == approx([70], rel=0.2)
    assert odds.predict([[70]])["predictions"] == [True]


def test_a_polynomial_kernel_that_overflows_is_refused(server):
    params = {"kernel": "poly", "degree": 10, "gamma": 1e9, "C": 1}

    response = server.submit(customers(60), target="spend", algorithm="svm", params=params)

    assert "Lower `gamma`" in refusal(response)


def test_a_label_past_64_bits_stays_a_float(server):
    table = "x,y\n" + "".join(f"{x},{'1.5e30' if x > 20 else 0}\n" for x in range(40))

    version = server.train(table, target="y", algorithm="tree", validation=UNVALIDATED)

    assert version.predict([[1], [39]])["predictions"] == [0, 1.5e30]
