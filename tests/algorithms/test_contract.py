"""What every algorithm owes, for every task that it takes."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.metrics import log_loss, r2_score

from fitserve.schemas.algorithms import ALGORITHMS
from fitserve.scoring import load
from fitserve.serving.package import read_package
from fitserve.serving.vetting import try_artifact
from tests.support.data import FEATURES, customers
from tests.support.server import UNVALIDATED

VARIANTS = [
    *((name, {}) for name in ALGORITHMS),
    ("svm", {"kernel": "linear"}),
    ("svm", {"kernel": "poly"}),
    ("svm", {"kernel": "sigmoid"}),
    ("svm", {"landmarks": 100}),
    ("neural_net", {"activation": "tanh"}),
    ("neural_net", {"activation": "logistic"}),
    ("neural_net", {"knots": 6, "dropout": 0.1}),
    ("forest", {"splits": "random"}),
    ("boosting", {"splits": "random", "levels": "ordered", "subsample": 0.7}),
    ("neural_net", {"early_stopping": False}),
]


def cases(variants):
    for algorithm, params in variants:
        spec = ALGORITHMS[algorithm]
        task, name = spec.params(**params).task, "-".join([algorithm, *map(str, params.values())])
        base = {"algorithm": algorithm, "params": params, "features": FEATURES}
        if task != "classification":
            yield pytest.param(base | {"target": "spend"}, id=f"{name}-numbers")
        if task != "regression":
            yield pytest.param(
                base | {"target": "churn", "classes": ["No", "Yes"]}, id=f"{name}-two"
            )
            for way in spec.multiclass or [None]:
                many = {"target": "tier", "multiclass": way, "classes": ["low", "mid", "high"]}
                yield pytest.param(base | many, id=f"{name}-{way or 'many'}")


DEFAULTS = list(cases((name, {}) for name in ALGORITHMS))
NEW = customers(3000, seed=1)


def numbers(answer):
    return np.array(answer.get("probabilities", answer["predictions"]))


@pytest.fixture(scope="module", params=list(cases(VARIANTS)))
def version(request, server):
    return server.train(customers(), **request.param)


def test_it_learns_and_its_report_tracks_new_rows(version):
    answer, report = version.predict(NEW), version.report
    actual = NEW[version.details["target"]].to_numpy()

    if "classes" in answer:
        loss = log_loss(
            [answer["classes"].index(label) for label in actual], answer["probabilities"]
        )
        assert loss < 0.8 * report["baseline"]["log_loss"]
        assert report["log_loss"] == approx(loss, rel=0.25)
        assert numbers(answer).sum(axis=1) == approx(1)
        assert answer["predictions"] == [
            answer["classes"][k] for k in numbers(answer).argmax(axis=1)
        ]
    else:
        assert r2_score(actual, answer["predictions"]) > 0.8
        assert report["r2"] == approx(r2_score(actual, answer["predictions"]), abs=0.05)
    assert report["importance"][0]["feature"] == "income"


def test_a_row_has_one_answer_in_every_form(version):
    rows = NEW.head(40)
    together = numbers(version.predict(rows))

    forms = [
        np.concatenate([numbers(version.predict([row])) for row in rows.to_dicts()[:5]]),
        numbers(version.predict(rows.select(FEATURES).rows())),
        numbers(version.predict_file(rows.select(reversed(rows.columns)))),
        numbers(
            version.predict_file(
                rows.write_ipc_stream(None).getvalue(), "application/vnd.apache.arrow.stream"
            )
        ),
    ]
    for form in forms:
        assert form == approx(together[: len(form)], rel=1e-9)


def test_its_file_passes_the_checks_and_predicts_alike(version):
    content, rows = version.export(), NEW.head(100)

    try_artifact(read_package(content).artifact)

    assert load(content).predict(rows).predictions == approx(version.predict(rows)["predictions"])


def test_an_unseen_level_is_a_typical_row(version):
    row = {"income": 50_000, "age": 49}
    answer = version.predict(
        [row | {"region": name} for name in ("east", "north", "south", "mars")]
    )

    east, reference, south, unseen = numbers(answer).reshape(4, -1)[:, -1]
    assert east < unseen < south
    assert unseen != reference or version.details["algorithm"] == "tree"
    assert "'mars'" in answer["warnings"][0]


def test_explanations_add_up_to_the_answer(version):
    answer = version.predict(NEW.head(5), explain=True)

    scores = np.array(
        [one["base"] + sum(one["contributions"].values()) for one in answer["explanations"]]
    )
    first = answer["explanations"][0]
    assert list(first["contributions"]) == FEATURES
    assert scores == approx([one["score"] for one in answer["explanations"]])
    if first["scale"] == "prediction":
        assert scores == approx(answer["predictions"])
    elif first["scale"] in ("probability", "log_odds"):
        columns = [answer["classes"].index(one["class"]) for one in answer["explanations"]]
        probabilities = scores if first["scale"] == "probability" else 1 / (1 + np.exp(-scores))
        assert probabilities == approx(numbers(answer)[range(5), columns])
    bases = {(one["class"], float(f"{one['base']:.8g}")) for one in answer["explanations"]}
    assert len(bases) == len({label for label, _ in bases})


def test_intervals_and_sets_cover_new_rows(version):
    answer, actual = version.predict(NEW, interval=0.9), NEW[version.details["target"]]

    if "sets" in answer:
        covered = [label in held for label, held in zip(actual, answer["sets"], strict=True)]
    else:
        covered = [
            low <= y <= high for y, (low, high) in zip(actual, answer["intervals"], strict=True)
        ]
    assert 0.87 <= np.mean(covered) <= 0.96


@pytest.mark.parametrize("fields", DEFAULTS)
def test_the_seed_repeats_a_fit_and_a_row_of_weight_zero_is_absent(server, fields):
    table = customers(200).with_columns(w=pl.lit(1))
    noise = customers(60, seed=2).with_columns(
        w=pl.lit(0), income=-pl.col("income"), region=pl.lit("moon")
    )
    fields = fields | {"weight": "w", "validation": UNVALIDATED}

    plain, padded = (server.train(rows, **fields) for rows in (table, pl.concat([noise, table])))

    assert (
        numbers(plain.predict(NEW.head(100))).tolist()
        == numbers(padded.predict(NEW.head(100))).tolist()
    )


@pytest.mark.parametrize("fields", DEFAULTS)
def test_noise_reports_as_noise(server, fields):
    random = np.random.default_rng(5)
    table = customers(500).with_columns(
        pl.col(fields["target"]).shuffle(3), region=random.integers(0, 80, 500).astype(str)
    )

    report = server.train(table, **fields, types={"region": "category"}).report

    assert report.get("r2", 0) < 0.02
    assert 0.42 < report.get("auc", 0.5) < 0.58


@pytest.mark.parametrize("fields", [case for case in DEFAULTS if case.id.endswith("-two")])
def test_weights_shift_the_fit(server, fields):
    table = customers(1000).with_columns(w=pl.when(pl.col("churn") == "Yes").then(4).otherwise(1))

    plain, weighted = (
        server.train(table, **fields, weight=w, validation=UNVALIDATED) for w in (None, "w")
    )

    assert (
        numbers(weighted.predict(NEW))[:, 1].mean()
        > numbers(plain.predict(NEW))[:, 1].mean() + 0.01
    )


@pytest.mark.parametrize("fields", [case for case in DEFAULTS if case.id.endswith("-numbers")])
def test_exposure_scales_the_prediction_and_where_keeps_rows(server, fields):
    where = [{"column": "region", "op": "!=", "value": "south"}]
    table = customers(1500)
    kept = table.filter(pl.col("region") != "south")

    version = server.train(
        table,
        **fields | {"target": "claims"},
        exposure="years",
        where=where,
        validation=UNVALIDATED,
    )

    row = {"income": 60_000, "age": 40, "region": "west"}
    one, three = version.predict([row | {"years": 1}, row | {"years": 3}])["predictions"]
    assert three == approx(3 * one)
    assert version.details["rows"] == len(kept)
    assert sum(version.predict(kept)["predictions"]) == approx(kept["claims"].sum(), rel=0.15)


@pytest.mark.parametrize("fields", DEFAULTS)
@pytest.mark.parametrize("rows", [3, 12])
def test_a_tiny_table_trains(server, fields, rows):
    table = customers(rows).with_columns(
        churn=np.resize(["No", "Yes"], rows), tier=np.resize(["low", "mid", "high"], rows)
    )

    version = server.train(table, **fields)

    assert np.isfinite(numbers(version.predict(NEW.head(20)))).all()


@pytest.mark.parametrize("fields", DEFAULTS)
def test_features_that_never_vary_give_the_average(server, fields):
    table = customers(200).with_columns(income=1.0, age=None, region=pl.lit("east"))

    answer = server.train(table, **fields).predict([{"income": 1, "age": 5, "region": "east"}])

    target = table[fields["target"]]
    if "classes" in answer:
        assert answer["probabilities"][0] == approx(
            [(target == k).mean() for k in answer["classes"]], abs=0.05
        )
    else:
        assert answer["predictions"][0] == approx(target.mean(), abs=0.1 * target.std())
