"""Kept predictions, shadows, and the reports on their outcomes."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import polars as pl
import pytest
from sklearn import metrics

from fitserve.registry.database import Database
from fitserve.registry.log import count_rows, sweep_log
from fitserve.settings import Settings
from tests.support.data import FEATURES, customers
from tests.support.server import Server, as_bytes, refusal, succeeded, wait_until

CHURN = {"target": "churn", "algorithm": "logistic", "features": FEATURES}


def predict(server, reference, table, **options):
    body = {"rows": table.to_dicts(), "ids": table["customer_id"].to_list()} | options
    return server.post(f"/predict/{reference}", body)


def tell(server, name, table, target="churn", **fields):
    body = {"ids": table["customer_id"].to_list(), "actual": table[target].to_list()} | fields
    return server.post(f"/metrics/{name}/outcomes", body)


def test_outcomes_join_in_any_order_and_repeats_are_harmless(server, name):
    version, table = server.train(customers(), name=name, **CHURN), customers(12_000, seed=1)
    assert server.get(f"/metrics/{name}/live")["rows"] == 0
    tell(server, name, table[:100].with_columns(churn=pl.lit("no")))
    tell(server, name, table[:2000].reverse())
    # Each size takes another lane.
    for part in (table[:1], table[:50], table[50:1000], table[1000:11_000]):
        predict(server, name, part)
    for _ in range(2):
        tell(server, name, table[1500:10_000])
        assert tell(server, name, table[11_000:11_007])["accepted"] == 7

    live = server.get(f"/metrics/{name}/live", by="day")

    known, answer = table[:10_000], version.predict(table[:10_000])
    assert (live["rows"], live["pending"], live["unmatched"]) == (10_000, 1000, 7)
    assert live["log_loss"] == pytest.approx(
        metrics.log_loss(known["churn"], answer["probabilities"])
    )
    matrix = metrics.confusion_matrix(known["churn"], answer["predictions"])
    assert live["confusion_matrix"]["counts"] == matrix.tolist()
    assert live["validation_metrics"]["auc"] == version.report["auc"]
    assert sum(window["rows"] for window in live["windows"]) == 10_000
    figures = server.figures_with("fitserve_live_metric", name, "1", "auc")
    assert figures["fitserve_live_metric", name, "1", "auc"] == pytest.approx(live["auc"])
    assert figures["fitserve_log_rows_total", name, "1", "written"] == 11_001

    # A log this long is read in a child process.
    for _ in range(3):
        tell(server, name, known)
    again = server.get(f"/metrics/{name}/live", by="day")
    assert again | {"since": 0, "until": 0} == live | {"since": 0, "until": 0}
    assert server.http.get(f"/metrics/{name}/predictions").text.count("\n") == 11_001


def test_a_window_goes_by_the_time_of_prediction_and_labels_are_those_served(server, name):
    server.train(customers(), name=name, **CHURN)
    table = customers(300, seed=1)
    early = predict(server, name, table[:100], threshold=0.05)
    middle = datetime.now(UTC).astimezone().isoformat()
    late = predict(server, name, table[100:], top_k=1)
    tell(server, name, table)

    def live(**window):
        return server.get(f"/metrics/{name}/live", **window)

    assert (live(until=middle)["rows"], live(until=middle)["threshold"]) == (100, 0.05)
    assert live(since=middle)["rows"] == 200
    served = early["predictions"] + late["predictions"]
    assert live()["accuracy"] == pytest.approx(metrics.accuracy_score(table["churn"], served))
    assert "before" in refusal(
        server.http.get(f"/metrics/{name}/live", params={"since": middle, "until": middle})
    )


@pytest.mark.parametrize(
    "fields",
    [
        {
            "target": "claims",
            "algorithm": "glm",
            "params": {"family": "poisson"},
            "exposure": "years",
        },
        {"target": ["spend", "cost"], "algorithm": "linear"},
        {"target": "tier", "algorithm": "logistic", "weight": "years", "weight_type": "precision"},
    ],
    ids=["exposure", "targets", "weights"],
)
def test_the_live_report_is_the_report_on_the_same_labelled_rows(server, name, fields):
    version = server.train(customers(), name=name, features=FEATURES, **fields)
    table = customers(300, seed=1)
    predict(server, name, table)
    actual = table[fields["target"]]
    body = {"ids": table["customer_id"].to_list(), "actual": actual.to_numpy().tolist()}
    weights = {"weights": table["years"].to_list()} if "weight" in fields else {}
    server.post(f"/metrics/{name}/outcomes", body | weights)

    live, report = server.get(f"/metrics/{name}/live"), version.assess(table)

    for metric, interval in report["confidence"].items():
        assert live[metric] == pytest.approx(report[metric])
        assert live["confidence"][metric] == pytest.approx(interval)


def test_ids_come_by_every_protocol_and_bad_ones_are_named(server, name):
    version, table = server.train(customers(), name=name, **CHURN), customers(2).select(FEATURES)
    rows = table.to_dicts()
    version.predict_file(table, ids="1,2")
    version.predict_file(table, ids=["3,a", "4"])
    server.post(f"/mlflow/{name}/invocations", {"instances": rows, "params": {"ids": [5, 6]}})
    tensors = [
        {"name": one.name, "shape": [2], "datatype": "BYTES", "data": one.to_list()}
        for one in table
    ]
    server.post(f"/v2/models/{name}/infer", {"inputs": tensors, "parameters": {"ids": "7,8"}})
    path = f"/metrics/{name}/outcomes"
    server.post(path, {"ids": [1, 2, "3,a", 4, "5", "6", 7, 8], "actual": [True, " no"] * 4})
    assert server.get(f"/metrics/{name}/live")["rows"] == 8

    assert "each of the 2 rows" in refusal(version.ask(rows, ids=[1]))
    assert "Row 2 of `ids`" in refusal(version.ask(rows, ids=["a", None]))
    assert "without `ids`" in refusal(version.ask(rows, keep_inputs=True))
    assert "'Maybe'" in refusal(
        server.http.post(path, json={"ids": [1, 2], "actual": ["No", "Maybe"]})
    )
    assert "has 2" in refusal(server.http.post(path, json={"ids": [1, 2], "actual": ["No"]}))
    refusal(server.http.post("/metrics/absent/outcomes", json={"ids": [1], "actual": [1]}), 404)


def test_inputs_are_kept_only_if_asked_and_download_as_a_table_to_retrain_on(server, name):
    server.train(customers(), name=name, **CHURN)
    table = customers(200, seed=1).with_columns(pl.col("region").replace("east", "=atlantis"))
    predict(server, name, table[:10])
    answer = predict(server, name, table[10:], keep_inputs=True)
    tell(server, name, table[:190])

    path = f"/metrics/{name}/predictions"
    text = server.http.get(path).text
    kept = pl.read_parquet(server.http.get(path, params={"format": "parquet"}).content)

    assert "'=atlantis" in text
    assert kept["id"].equals(table["customer_id"], check_names=False)
    assert kept["region"].to_list() == [None] * 10 + table["region"][10:].to_list()
    assert kept["churn"].to_list() == table["churn"][:190].to_list() + [None] * 10
    assert kept["prediction"][10:].to_list() == answer["predictions"]
    files = {"file": as_bytes(text)}
    assert (
        succeeded(server.http.post(f"/models/{name}/retrain?wait=100", files=files))["version"] == 2
    )


def test_shadows_score_the_same_rows_by_their_own_reading_and_never_fail_a_request(server, name):
    table = customers(400, seed=1)
    live = server.train(customers().filter(pl.col("region") != "east"), name=name, **CHURN)
    reordered = {"features": FEATURES[::-1], "keep_order": True, "algorithm": "boosting"}
    shadow = server.train(customers(), name=name, **CHURN | reordered)
    server.train(customers(), name=name, **CHURN | {"features": [*FEATURES, "years"]})
    server.put(f"/models/{name}/traffic", {"shadow": [2, 3]})

    assert predict(server, name, table[:100], explain=True) == live.predict(
        table[:100], explain=True
    )
    lists = {
        "rows": table[100:300].select(FEATURES).rows(),
        "ids": table["customer_id"][100:300].to_list(),
    }
    assert server.post(f"/predict/{name}", lists)["version"] == 1
    rest = {"ids": ",".join(table["customer_id"][300:])}
    succeeded(
        server.http.post(
            f"/predict/{name}", content=as_bytes(table[300:].select(FEATURES)), params=rest
        )
    )
    tell(server, name, table)

    wait_until(lambda: server.get(f"/metrics/{name}@2/live")["rows"] == 400)
    versions = server.get(f"/metrics/{name}/live")["versions"]
    assert [one["rows"] for one in versions] == [400, 400, 100]
    assert versions[1]["metrics"]["log_loss"] == pytest.approx(shadow.assess(table)["log_loss"])
    assert server.get(f"/metrics/{name}@3/live")["unshadowed"] == 300
    assert server.figures()["fitserve_shadow_rows_total", name, "3", "failed"] == 300

    server.http.delete(f"/models/{name}")
    server.train(customers(), name=name, **CHURN)
    assert [server.get(f"/metrics/{name}/live")[k] for k in ("unmatched", "versions")] == [0, []]


@pytest.mark.one_backend
def test_a_blocked_log_drops_and_counts_and_a_stop_flushes_and_old_rows_expire(tmp_path):
    table, folder = customers(3000, seed=1), tmp_path / "fitserve-data"
    with Server(tmp_path, log_buffer_bytes=100_000) as server:
        server.train(customers(), name="m", **CHURN)
        with closing(sqlite3.connect(folder / "registry-predictions.db")) as blocker:
            blocker.execute("BEGIN IMMEDIATE")
            for part in table.iter_slices(100):
                predict(server, "m", part)
        live = server.get("/metrics/m/live")
        assert 0 < live["pending"] < 1200
        assert live["pending"] + live["dropped"] == 3000
        assert server.figures()["fitserve_log_rows_total", "m", "1", "dropped"] == live["dropped"]
        predict(server, "m", customers(5, seed=2))

    def sweep(days):
        settings = Settings(data_dir=folder, log_retention_days=days)
        registry, log = Database(settings), Database(settings, for_log=True)
        sweep_log(registry, log)
        with log.reading() as session:
            counts = count_rows(session)
        for database in (registry, log):
            database.engine.dispose()
        return counts

    assert sweep(90) == {("m", 1): live["pending"] + 5}
    assert sweep(1e-9) == {}
