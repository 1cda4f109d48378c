import numpy as np
import polars as pl
import pytest
from pytest import approx

from tests.support.data import FEATURES, customers
from tests.support.server import UNVALIDATED, refusal

ROW = {"income": 61_000, "age": 40, "region": "west"}


def test_two_classes_answer_with_labels_probabilities_and_the_threshold(churn):
    answer = churn.predict([ROW])

    ((_, positive),) = answer.pop("probabilities")
    assert answer == {
        "model": churn.name,
        "version": 1,
        "classes": ["No", "Yes"],
        "predictions": ["Yes"],
        "threshold": 0.5,
        "positive_class": "Yes",
        "warnings": [],
    }
    assert churn.predict([ROW], threshold=positive)["predictions"] == ["Yes"]
    path = f"/predict/{churn.name}"
    assert churn.server.post(path, {"rows": [ROW]}, threshold=positive + 1e-9)["predictions"] == [
        "No"
    ]


def test_values_are_read_as_people_send_them(spend):
    loose = {"income": " $61,000.00", "age": "40", "region": " WEST ", "spare": {"any": "thing"}}

    assert spend.predict([loose]) == spend.predict([ROW])
    european = spend.predict_file("income;age;region\n61.000;40,0;west\n")
    assert european["predictions"] == spend.predict([ROW])["predictions"]
    assert "decimal mark ','" in european["warnings"][0]


def test_the_example_is_a_body_that_works(server, tier):
    body = server.get(f"/predict/{tier.name}/example")

    assert list(body["rows"][0]) == FEATURES
    assert tier.predict(body["rows"], strict=True)["warnings"] == []


def test_an_unseen_level_gets_the_mean_over_the_levels(spend):
    shares = dict(customers()["region"].value_counts(normalize=True).iter_rows())

    *known, unseen = spend.predict([ROW | {"region": name} for name in [*shares, "mars"]])[
        "predictions"
    ]

    assert unseen == approx(np.dot(known, list(shares.values())), rel=1e-12)


def test_surprises_are_named_or_refused(spend):
    rows = [ROW, ROW | {"region": "mars"}, ROW | {"age": 400, "region": "venus"}]

    age, region = spend.predict(rows)["warnings"]

    assert age.startswith("Row 3, column 'age': 400 is far outside")
    assert region.startswith("Row 2 (and 1 more), column 'region': 'mars'")
    assert "'mars'" in refusal(spend.ask(rows, strict=True))


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        ([ROW, {"age": 1}], {}, "Row 2 lacks 'income', 'region'"),
        ([ROW, ROW | {"age": "old"}], {}, "Row 2, column 'age': 'old' is not a number"),
        ([ROW | {"age": True}], {}, "True is not a number"),
        ([ROW | {"region": ["west"]}], {}, "column 'region'"),
        ([[1, 2]], {}, "list of 3 values in this order: 'income', 'age', 'region'"),
        ([ROW, [1, 2, "west"]], {}, "Row 2 must be a record"),
        ([[1, 2, 3]], {"columns": ["age", "income", "x"]}, "`columns` lacks 'region'"),
        ([[1, 2, 3, 4]], {"columns": [*FEATURES, "age"]}, "repeats 'age'"),
        ([], {}, "at least one row"),
        (ROW, {}, "a list"),
        ([ROW], {"treshold": 0.2}, "Did you mean 'threshold'?"),
        ([ROW], {"threshold": 0.2}, "no effect on a regression"),
        ([ROW], {"interval": 0.9999}, "too few"),
        ([ROW | {"age": 1.7e308}], {}, "finite prediction"),
    ],
)
def test_bad_rows_are_refused_with_their_cause(spend, rows, options, cause):
    assert cause in refusal(spend.ask(rows, **options))


@pytest.mark.parametrize("body", ["", '{"rows": [[NaN]]}', "[" * 5000, b"\xff"], ids=range(4))
def test_a_body_that_is_not_json_is_refused(server, spend, body):
    assert "not valid JSON" in refusal(
        server.http.post(
            f"/predict/{spend.name}", content=body, headers={"Content-Type": "application/json"}
        ),
        400,
    )


@pytest.mark.parametrize(
    "suffix", ["-other", "@9", "@99999999999999999999", "@staging", "@", "%00"]
)
def test_an_unknown_model_is_not_found(server, spend, suffix):
    assert refusal(server.http.post(f"/predict/{spend.name}{suffix}", json={"rows": [ROW]}), 404)


def test_a_large_batch_equals_its_parts(tier):
    rows = customers(40_000, seed=3).select(FEATURES)

    whole = tier.predict(rows)["probabilities"]

    assert np.array(whole[-50:]) == approx(
        np.array(tier.predict(rows.tail(50))["probabilities"]), rel=1e-12
    )


def test_top_k_gives_the_most_probable_classes_in_order(tier):
    full, short = tier.predict([ROW]), tier.predict([ROW], top_k=2)

    ranked = sorted(zip(full["probabilities"][0], full["classes"], strict=True), reverse=True)
    assert short["top"] == [[{"class": label, "probability": p} for p, label in ranked[:2]]]
    assert short["predictions"] == full["predictions"]


@pytest.mark.parametrize("algorithm", ["linear", "boosting"])
def test_intervals_widen_with_the_errors_and_respect_the_range(server, algorithm):
    def draw(rows, seed):
        random = np.random.default_rng(seed)
        x = random.uniform(0, 10, rows)
        return pl.DataFrame(
            {"x": x, "other": random.normal(size=rows), "y": random.gamma(2, 0.1 + x)}
        )

    version, new = server.train(draw(3000, 0), target="y", algorithm=algorithm), draw(20_000, 1)

    low, high = np.transpose(version.predict(new, interval=0.9)["intervals"])
    x, y = new["x"].to_numpy(), new["y"].to_numpy()
    is_covered = (low <= y) & (y <= high)
    assert 0.88 <= is_covered.mean() <= 0.93
    assert is_covered[x > 8].mean() > 0.85
    assert (high - low)[x > 8].mean() > 3 * (high - low)[x < 2].mean()
    assert low.min() >= 0


def test_a_version_without_validation_has_no_report_or_intervals(server):
    version = server.train(
        customers(50), target="spend", algorithm="linear", validation=UNVALIDATED
    )

    assert "not validated" in refusal(version.ask(customers(1), interval=0.5))
    assert "not validated" in refusal(server.http.get(f"/metrics/{version.name}"), 404)


def test_the_exposure_is_a_contribution_on_the_log_scale(server):
    fields = {"algorithm": "glm", "params": {"family": "poisson"}, "features": FEATURES}
    version = server.train(customers(), target="claims", exposure="years", **fields)

    answer = version.predict([ROW | {"years": 3}], explain=True)

    (explanation,) = answer["explanations"]
    shares = explanation["contributions"]
    assert (explanation["scale"], shares["years"]) == ("log", approx(np.log(3)))
    assert np.exp(explanation["base"] + sum(shares.values())) == approx(answer["predictions"][0])
    assert "column 'years'" in refusal(version.ask([ROW | {"years": None}]))
