import numpy as np
import polars as pl
import pytest
from scipy import stats

from fitserve.evaluation.drift import measure_drift, upper_tail
from fitserve.scoring.profile import GAP_CELL
from fitserve.tables.reading import read_matrix
from tests.support.data import FEATURES, customers
from tests.support.drifting import awkward_table, false_alarm_rate
from tests.support.server import UNVALIDATED


def drift_after(server, name, table, **fields):
    request = {"target": "churn", "algorithm": "logistic", "features": FEATURES} | fields
    server.train(customers(2000), name=name, **request).predict_file(table)
    return server.get(f"/metrics/{name}/drift")


def test_the_tail_bound_is_just_above_fishers_exact_test():
    random = np.random.default_rng(0)
    n, m = random.integers(1, 3000, (2, 5000))
    share = random.random(5000) ** 3
    a, b = random.binomial(n, np.minimum(1, 1.5 * share)), random.binomial(m, share)

    bound, exact = upper_tail(a, n, b, m), stats.hypergeom.sf(a - 1, n + m, a + b, n)

    assert (bound >= exact * (1 - 1e-9) - 1e-300).all()
    is_tail = (exact < 1e-3) & (exact > 1e-200)
    assert is_tail.sum() > 1000
    assert (bound[is_tail] < 1.1 * exact[is_tail]).all()


@pytest.mark.parametrize(
    ("change", "drifted"),
    [
        ({}, []),
        ({"income": pl.col("income") + 8000}, ["income"]),
        ({"income": (pl.col("income") - 50_000) * 1.6 + 50_000}, ["income"]),
        ({"age": pl.when(pl.int_range(pl.len()) % 4 > 0).then("age")}, ["age"]),
        ({"region": pl.col("region").replace("south", "abroad")}, ["region"]),
    ],
    ids=["none", "shift", "spread", "gaps", "unseen"],
)
def test_the_column_that_moved_is_named(server, name, change, drifted):
    table = customers(2000, seed=1).with_columns(**change)

    report = drift_after(server, name, table)

    assert (report["rows"], report["drifted"]) == (2000, drifted)
    income, age, region = report["features"]
    assert age["missing"] == table["age"].null_count() / 2000
    assert region["unseen"] == (table["region"] == "abroad").mean()
    now, then = (
        np.array([one[k] for one in income["bins"]]) for k in ("share", "share_in_training")
    )
    is_full = (now > 0) & (then > 0)
    assert (
        income["psi"]
        >= 0.999 * ((now - then)[is_full] * np.log(now[is_full] / then[is_full])).sum()
    )
    figures = server.figures_with("fitserve_drifted_features", name, "1")
    assert figures["fitserve_drifted_features", name, "1"] == len(drifted)
    assert figures["fitserve_drift_psi", name, "1", "income"] == pytest.approx(income["psi"])


@pytest.mark.parametrize("target", ["churn", "tier", "spend"])
def test_predictions_that_move_are_flagged(server, name, target):
    table = customers(2000, seed=1).with_columns(pl.col("income") + 15_000)

    report = drift_after(server, name, table, target=target, algorithm="boosting")

    assert [(one["name"], one["drifted"]) for one in report["predictions"]] == [(target, True)]


def test_bins_are_named_by_the_values_in_them(server, name):
    table = customers().with_columns(level=pl.int_range(pl.len()) % 3 * 0.1)
    version = server.train(table, name=name, target="spend", algorithm="linear", features=["level"])
    version.predict([[-1], [0], [float(np.float32(0.1))], [None]])

    bins = server.get(f"/metrics/{name}/drift")["features"][0]["bins"]

    assert {one["label"]: one["share"] for one in bins} == {
        "below 0": 0.25,
        "0": 0.25,
        "over 0 to 0.1": 0.25,
        "over 0.1 to 0.2": 0,
        "(missing)": 0.25,
    }


def test_a_flag_needs_both_significance_and_size(server, name):
    def flagged(rows, shift):
        X = read_matrix(customers(rows, seed=1).to_dict(), artifact.features) + np.array(
            [shift, 0, 0]
        )
        counts = artifact.signals.new_counts()
        artifact.signals.count(X, artifact.predict(X), artifact.profile.edges, counts)
        assert counts[1, GAP_CELL] == np.isnan(X[:, 1]).sum()
        return measure_drift(artifact, counts, with_bins=False)[0]

    request = {"target": "spend", "algorithm": "linear", "features": FEATURES}
    artifact = server.train(customers(50_000), **request, validation=UNVALIDATED).artifact

    slight, few = flagged(300_000, 1000), flagged(10, 8000)

    assert (slight.p_value < 1e-9, slight.psi < 0.1, slight.drifted) == (True, True, False)
    assert (few.p_value > 0.01, few.psi > 0.1, few.drifted) == (True, True, False)


def test_rows_like_the_training_rows_raise_few_alarms(server):
    request = {
        "target": "y",
        "algorithm": "forest",
        "params": {"trees": 10},
        "types": {"rare": "category"},
    }
    artifacts = [server.train(awkward_table(300, seed), **request).artifact for seed in range(4)]

    assert false_alarm_rate(artifacts, sizes=[1, 5, 30, 300], repeats=30) < 0.01
    assert false_alarm_rate(artifacts, sizes=[30_000], repeats=1) == 0


def test_many_levels_that_training_met_once_are_no_alarm_if_they_are_all_there_are(server, name):
    levels = [f"level {number}" for number in range(40)]
    table = customers(100).with_columns(
        shop=pl.Series(levels[:14] + levels[14:] * 3 + levels[14:22])
    )
    version = server.train(table, name=name, target="spend", algorithm="linear", features=["shop"])

    version.predict([[level] for level in levels] * 200)

    assert server.get(f"/metrics/{name}/drift")["drifted"] == []
