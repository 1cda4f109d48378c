"""On raw rows that training never saw, ONNX Runtime gives the server's answers."""

import re
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from pytest import approx

from tests.support.data import FEATURES, customers
from tests.support.exports import Exported
from tests.support.server import UNVALIDATED, refusal

RICH = [*FEATURES, "member", "plan", "joined"]
FEW_TREES = {"trees": 12, "min_samples_leaf": 3}
NETWORK = {"hidden": [8, 4], "epochs": 3}
SVM = {"C": 1, "gamma": 0.1}


def accounts(rows=600, seed=0):
    """Customers with a boolean, a date, a category with gaps and one with a level `NA`."""
    random = np.random.default_rng(seed + 100)
    table = customers(rows, seed)
    hours = random.integers(-20_000, 20_000, rows).tolist()
    return table.with_columns(
        member=random.random(rows) < 0.4,
        plan=random.choice(["NA", "basic", "plus", "prémium"], rows),
        joined=pl.Series([(datetime(1970, 1, 1) + timedelta(hours=n)).isoformat() for n in hours]),
        region=pl.when(pl.Series(random.random(rows) < 0.95)).then("region"),
        stars=pl.col("claims").clip(0, 2) + 1,
        leaves=pl.col("churn") == "Yes",
    )


def fresh(table, features):
    """Put gaps in every feature, and unseen levels in the categories, alone and together."""
    random = np.random.default_rng(2)
    for name in features:
        draws, column = pl.Series(random.random(len(table))), pl.col(name)
        if name in ("region", "plan", "shop"):
            column = pl.when(draws < 0.8).then(column).otherwise(pl.lit("never seen"))
        table = table.with_columns(pl.when(draws > 0.1).then(column).alias(name))
    return table


def ask_for_onnx(version, selector=None):
    path = f"/models/{version.name}/versions/{selector or version.job['version']}/export"
    return version.server.http.get(path, params={"format": "onnx"})


def export(version, selector=None):
    return Exported(ask_for_onnx(version, selector).raise_for_status().content)


def train(server, table, **fields):
    return server.train(table, **{"features": RICH, "validation": UNVALIDATED} | fields)


def compare(model, version, rows, **options):
    outputs, answer = model.run(rows), version.predict(rows, **options)
    if "probabilities" not in answer:
        expected = np.array(answer["predictions"])
        assert outputs["predictions"] == approx(expected, rel=1e-9, abs=1e-12)
        return
    assert outputs["probabilities"] == approx(np.array(answer["probabilities"]), abs=1e-10)
    labels = outputs["predictions"].tolist()
    assert (labels, type(labels[0])) == (answer["predictions"], type(answer["predictions"][0]))
    assert model.metadata["classes"] == answer["classes"]
    assert model.metadata.get("threshold") == answer.get("threshold")


def case(algorithm, target, params=None, **fields):
    fields |= {"algorithm": algorithm, "target": target, "params": params or {}}
    return pytest.param(fields, id=f"{algorithm}-{target}")


@pytest.mark.parametrize(
    "fields",
    [
        case("linear", ["spend", "cost"]),
        case("linear", "spend", {"degree": 3, "interactions": True}, features=FEATURES),
        case("logistic", "leaves", {"link": "probit", "alpha": 0.1}, threshold=0.3),
        case("logistic", "stars", {"alpha": 0.1}, task="classification", multiclass="baseline"),
        case("glm", "claims", {"family": "poisson"}, exposure="years"),
        case("glm", "cost", {"family": "gamma"}, offset="years", features=["region"]),
        case("ordinal", "tier", classes=["low", "mid", "high"]),
        case("svm", "tier", SVM),
        case("svm", "spend", SVM | {"kernel": "poly"}),
        case("svm", "churn", SVM | {"kernel": "sigmoid"}),
        case("kernel_ridge", "cost"),
        case("tree", "tier", {"min_samples_leaf": 5}),
        case("tree", "cost", {"min_samples_leaf": 1000}),
        case("forest", "tier", FEW_TREES),
        case("forest", "spend", FEW_TREES | {"splits": "random"}),
        case("boosting", "tier", FEW_TREES),
        case("boosting", "tier", FEW_TREES | {"levels": "ordered"}, multiclass="one_vs_rest"),
        case("boosting", "claims", FEW_TREES | {"family": "poisson"}, exposure="years"),
        case("boosting", "churn", FEW_TREES, offset="years", features=["income", "age"]),
        case("neural_net", "tier", NETWORK | {"knots": 4}),
        case("neural_net", "churn", NETWORK | {"activation": "tanh"}),
        case("neural_net", "cost", NETWORK | {"activation": "logistic"}),
    ],
)
def test_every_algorithm_gives_the_servers_answers(server, fields):
    version = train(server, accounts(), **fields)
    model, rows = export(version), fresh(accounts(200, 1), RICH)

    compare(model, version, rows)
    compare(model, version, rows.head(1))
    assert len(model.run(rows.head(0))["predictions"]) == 0


def test_the_default_algorithm_exports(server):
    version = server.train(
        accounts(), target="churn", features=RICH, algorithm="auto", params={"time_limit": 3}
    )

    compare(export(version), version, fresh(accounts(200, 1), RICH))


def test_a_category_of_very_many_levels_is_scored_by_its_table(server):
    shops = pl.format("s{}", pl.int_range(pl.len()) % 1100)
    table, features = accounts(4400).with_columns(shop=shops), ["shop", "income"]
    version = train(server, table, target="tier", features=features, params=FEW_TREES)

    compare(export(version), version, fresh(table.head(200), features))


def test_an_alias_gives_its_threshold(server, churn):
    server.put(f"/models/{churn.name}/aliases/wary", {"version": 1, "threshold": 0.9})

    compare(export(churn, "wary"), churn, customers(200, 1), threshold=0.9)


def test_the_file_describes_its_inputs_and_what_differs(churn):
    model = export(churn)

    assert model.types == {
        "income": "tensor(double)",
        "age": "tensor(double)",
        "region": "tensor(string)",
    }
    assert model.metadata["levels"] == {"region": ["east", "north", "south", "west"]}
    assert "letter case" in " ".join(model.metadata["differences"])
    rows = pl.DataFrame({"income": 5e4, "age": 40, "region": ["WEST", "never seen"]})
    loose, unseen = model.run(rows)["probabilities"]
    assert loose == approx(unseen)


def test_a_level_may_have_the_space_that_files_pad_it_with(churn):
    rows = pl.DataFrame({"income": 5e4, "age": 40, "region": [" south", "south "]})

    assert export(churn).run(rows)["probabilities"] == approx(
        np.array(churn.predict(rows)["probabilities"])
    )


def test_columns_keep_names_that_the_graph_would_use(server):
    names = {"income": "predictions", "age": "_0", "region": "probabilities", "years": "größe / m"}
    table = customers().rename(names)
    version = train(server, table, target="churn", features=[*names.values()], params=FEW_TREES)

    outputs = export(version).run(table)

    assert list(outputs) == ["predictions_", "probabilities_"]
    assert outputs["predictions_"].tolist() == version.predict(table)["predictions"]


def test_a_row_that_the_server_refuses_fails_the_run(server):
    fields = {"algorithm": "glm", "params": {"family": "poisson"}, "exposure": "years"}
    version = train(server, accounts(), target="claims", **fields)
    model, row = export(version), accounts(1)

    for change, message in [
        ({"years": -1.0}, "negative exposure"),
        ({"years": None}, "gap in its offset or exposure"),
        ({"income": 1e300}, "finite prediction"),
        ({"joined": 1.7e12}, "date outside the years"),
    ]:
        refusal(version.ask(row.with_columns(**change)))
        with pytest.raises(Exception, match=message):
            model.run(row.with_columns(**change))


def test_free_text_is_refused_by_name(server):
    words = np.random.default_rng(0).integers(300, size=(600, 8))
    table = customers().with_columns(note=pl.Series([" word".join(map(str, row)) for row in words]))
    version = train(server, table, target="spend", features=["note", "age"], algorithm="linear")

    assert re.search("'note'.*`format=fitserve`", refusal(ask_for_onnx(version)))
