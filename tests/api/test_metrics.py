import json
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats
from sklearn import metrics

from tests.support.data import FEATURES, REGIONS, customers
from tests.support.server import refusal

NEW = customers(400, seed=1)


def test_new_labelled_rows_are_scored_as_they_are_served(server, churn):
    report = churn.assess(NEW)

    answer = churn.predict(NEW)
    assert report == server.post(f"/metrics/{churn.name}", {"rows": NEW.to_dicts()})
    assert report["log_loss"] == approx(metrics.log_loss(NEW["churn"], answer["probabilities"]))
    assert (
        report["confusion_matrix"]["counts"]
        == metrics.confusion_matrix(NEW["churn"], answer["predictions"]).tolist()
    )
    assert np.trapezoid(report["roc"]["tpr"], report["roc"]["fpr"]) == approx(report["auc"])
    assert report["warnings"] == []


def test_rows_that_were_fitted_on_are_noticed(spend):
    mixed = pl.concat([NEW, customers().tail(30)]).select(reversed(NEW.columns))

    assert "fitted on 600 of these 600 rows" in spend.assess(customers())["warnings"][0]
    assert "fitted on 30 of these 430 rows" in spend.assess(mixed)["warnings"][0]


def test_a_few_seen_rows_cannot_flatter_and_pass_in_silence(spend):
    few, more = (pl.concat([NEW, customers().tail(rows)]) for rows in (2, 3))

    assert spend.assess(few)["warnings"] == []
    assert "fitted on 3 of these 403 rows" in spend.assess(more)["warnings"][0]


def test_rows_that_match_by_chance_are_not_called_seen(server):
    version = server.train(customers(), target="churn", features=["region"], algorithm="logistic")

    assert not any("fitted on" in text for text in version.assess(NEW)["warnings"])


def test_figures_use_the_weights_and_the_exposure(server):
    table, new = (
        rows.with_columns(w=1 + pl.int_range(pl.len()) % 3) for rows in (customers(), NEW)
    )
    fields = {"algorithm": "glm", "params": {"family": "poisson"}, "features": FEATURES}
    version = server.train(table, target="claims", exposure="years", weight="w", **fields)

    report = version.assess(new)

    actual, predicted, w, years = (
        new["claims"],
        version.predict(new)["predictions"],
        new["w"],
        new["years"],
    )
    naive = years * actual.dot(w) / years.dot(w)
    assert report["mae"] == approx(metrics.mean_absolute_error(actual, predicted, sample_weight=w))
    assert report["deviance"] == approx(
        metrics.mean_poisson_deviance(actual, predicted, sample_weight=w)
    )
    assert report["baseline"]["deviance"] == approx(
        metrics.mean_poisson_deviance(actual, naive, sample_weight=w)
    )
    assert sum(band["weight"] * band["expected"] for band in report["lift"]) == approx(
        np.dot(w, predicted)
    )


def test_the_validation_report_takes_a_threshold_or_costs(server, churn):
    path, roc = f"/metrics/{churn.name}", churn.report["roc"]

    at = server.get(path, threshold=roc["thresholds"][100])
    cheapest = server.get(path, costs=json.dumps({"false_positive": 1, "false_negative": 4}))

    (_, false_positives), (false_negatives, _) = at["confusion_matrix"]["counts"]
    assert (false_positives, false_negatives) == (
        roc["false_positives"][100],
        roc["false_negatives"][100],
    )
    assert cheapest["cost"] == min(
        np.array(roc["false_positives"]) + 4 * np.array(roc["false_negatives"])
    )
    assert cheapest["auc"] == churn.report["auc"]


def test_compare_pairs_the_rows(server):
    fields = {"name": "rivals", "target": "spend", "algorithm": "linear"}
    weak, strong = (
        server.train(customers(), **fields, features=names) for names in (["income"], FEATURES)
    )

    found = server.post(
        "/metrics/rivals/compare", {"versions": ["live", 2], "rows": NEW.to_dicts()}
    )

    errors = [
        np.abs(NEW["spend"].to_numpy() - one.predict(NEW)["predictions"]) for one in (strong, weak)
    ]
    by_metric = {one["metric"]: one for one in found["differences"]}
    assert by_metric["mae"]["difference"] == approx(errors[0].mean() - errors[1].mean())
    assert by_metric["mae"]["confidence"] == approx(stats.ttest_rel(*errors).confidence_interval())
    assert {one["better"] for one in found["differences"]} == {2}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"actual": [1, 2]}, "Give `predicted`"),
        ({"actual": [1, 2], "predicted": [1]}, "has 1 rows, but `actual` has 2"),
        ({"actual": [1, None], "predicted": [1, 2]}, "`actual.1`"),
        ({"actual": [1.5, "n/a"], "predicted": [1, 2]}, "'n/a'"),
        ({"actual": ["a"], "probabilities": [[0.5, 0.5]]}, "needs `classes`"),
        (
            {"actual": ["c"], "probabilities": [[0.5, 0.5]], "classes": ["a", "b"]},
            "not one of the classes",
        ),
        ({"actual": ["a"], "probabilities": [[0.5, 0.9]], "classes": ["a", "b"]}, "sum to 1"),
        ({"actual": ["a"], "probabilities": [[1]], "classes": ["a", "b"]}, "needs 2 values"),
        ({"actual": [1], "predicted": [1], "weights": [-1]}, "`weights`"),
        (
            {"actual": ["a", "b"], "predicted": ["a", "a"], "threshold": 0.2},
            "probabilities of two classes",
        ),
    ],
)
def test_bad_predictions_are_refused(server, body, cause):
    assert cause in refusal(server.http.post("/metrics", json=body))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"actual": [1, 2, 6], "predicted": [1, 3, 4]}, {"mse": 5 / 3, "mae": 1, "r2": 9 / 14}),
        ({"actual": [2], "predicted": [3]}, {"rmse": 1, "r2": None}),
        ({"actual": [1e200, 0], "predicted": [-1e200, 0]}, {"mse": None, "mae": 1e200}),
        ({"actual": ["a", "b"], "predicted": ["a", "a"]}, {"accuracy": 0.5, "auc": None}),
    ],
)
def test_an_undefined_figure_is_null_with_a_warning(server, body, expected):
    report = server.post("/metrics", body)

    assert {name: report[name] for name in expected} == approx(expected)
    assert bool(report["warnings"]) == (None in expected.values())


def test_labelled_rows_need_the_target_and_its_classes(server, churn):
    path = f"/metrics/{churn.name}"

    assert "lacks 'churn'" in refusal(
        server.http.post(path, json={"rows": NEW.drop("churn").to_dicts()})
    )
    rows = NEW.head(2).with_columns(churn=pl.Series(["No", "Maybe"])).to_dicts()
    assert "Row 2, column 'churn'" in refusal(server.http.post(path, json={"rows": rows}))


MARKUP = "_<b>$x^2$</b>"
EVERYWHERE = ["importance", "effects", "boundary"]
CLASSES = ["roc", "precision_recall", "calibration", "confusion", *EVERYWHERE]
KINDS = [*CLASSES, "lift", "residuals", "loss", "path", "tree"]


@pytest.mark.parametrize(
    ("fields", "kinds"),
    [
        ({"target": "churn", "algorithm": "boosting"}, [*CLASSES, "lift", "loss", "tree"]),
        ({"target": "tier", "algorithm": "tree"}, [*CLASSES, "tree"]),
        (
            {"target": "tier", "algorithm": "logistic", "multiclass": "one_vs_rest"},
            [*CLASSES, "path"],
        ),
        (
            {"target": ["spend", "cost"], "algorithm": "neural_net"},
            [*EVERYWHERE, "lift", "residuals", "loss"],
        ),
    ],
)
def test_each_plot_is_drawn_where_it_applies_and_text_stays_text(server, fields, kinds):
    table = (
        customers()
        .rename({"income": MARKUP})
        .with_columns(pl.col("tier").replace("low", "\x01 & 重"))
    )
    version = server.train(table, features=[MARKUP, "age", "region"], **fields)

    listed = server.get(f"/metrics/{version.name}/plots")
    assert sorted(plot["kind"] for plot in listed["items"]) == sorted(kinds)
    for kind in KINDS:
        response = server.http.get(f"/metrics/{version.name}/plots/{kind}.svg")
        if kind not in kinds:
            assert f"`{kind}` needs" in refusal(response)
            continue
        svg = ElementTree.fromstring(response.content)
        assert response.headers["content-type"] == "image/svg+xml"
        assert not svg.findall(".//{*}b")
        if kind in (*EVERYWHERE, "tree"):
            assert MARKUP in "".join(svg.itertext())


def test_a_plot_takes_a_theme_and_may_go_without_its_title(server, churn):
    path = f"/metrics/{churn.name}/plots/roc.svg"

    dark, light = server.http.get(path, params={"theme": "dark"}), server.http.get(path)

    for svg, own, other in ((light, "#0f766e", "#171b21"), (dark, "#4fd1c0", "#ffffff")):
        assert own in svg.text
        assert other not in svg.text
    assert "ROC curve" in light.text
    assert "ROC curve" not in server.http.get(path, params={"title": False}).text
    assert "`theme`" in refusal(server.http.get(path, params={"theme": "blue"}))


def test_the_features_to_draw_can_be_chosen(server, churn):
    def draw(kind, *features):
        path = f"/metrics/{churn.name}/plots/{kind}.svg"
        return server.http.get(path, params={"feature": features})

    texts = {
        text.strip()
        for text in ElementTree.fromstring(draw("effects", "region").content).itertext()
    }

    assert texts >= {"region", *REGIONS}
    assert not texts & {"income", "age"}
    assert "Did you mean 'region'" in refusal(draw("effects", "regions"))
    assert "two features that are numbers" in refusal(draw("boundary", "age", "region"))
    assert "only on `effects` and `boundary`" in refusal(draw("roc", "age"))


def test_a_plot_that_was_kept_shows_rows_only_to_keys_that_may_read_them(server, churn):
    path = f"/metrics/{churn.name}/plots/boundary.svg"

    assert "rows of the dataset" in server.http.get(path).text
    with server.with_key("read", models=[churn.name]) as limited:
        response = limited.get(path)

    assert response.is_success
    assert "rows of the dataset" not in response.text
