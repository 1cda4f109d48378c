"""A model's whole life, on two API processes."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import polars as pl
import pytest

from tests.support.data import FEATURES, customers
from tests.support.server import Server, Version, connect_to_each, succeeded, wait_until


def test_train_shadow_promote_under_load_notice_drift_and_roll_back(tmp_path, database_url):
    with Server(tmp_path, "--workers", "2", database_url=database_url) as server:
        request = {
            "name": "churn",
            "target": "churn",
            "features": FEATURES,
            "algorithm": "logistic",
        }
        first = server.train(customers(25), **request)
        dataset = server.upload(customers(3000, seed=1))["id"]
        second = Version(
            server, server.post("/models/churn/retrain", {"dataset": dataset}, wait=100)
        )
        with server.with_key("predict", models=["churn"]) as shop:
            clients = connect_to_each(server, shop.headers)

        def ask(client, table, **options):
            return succeeded(
                client.post("/predict/churn", json={"rows": table.to_dicts()} | options)
            )

        def everywhere(check):
            for client in clients:
                wait_until(lambda client=client: check(client))

        server.put("/models/churn/traffic", {"shadow": [2]})
        table = customers(2000, seed=2)
        for client, part in zip(clients, table.iter_slices(1000), strict=True):
            assert ask(client, part, ids=part["customer_id"].to_list())["version"] == 1
        outcomes = {"ids": table["customer_id"].to_list(), "actual": table["churn"].to_list()}
        server.post("/metrics/churn/outcomes", outcomes)

        def versions():
            found = server.get("/metrics/churn/live")["versions"]
            return [one["rows"] for one in found] == [2000, 2000] and found

        losses = [one["metrics"]["log_loss"] for one in wait_until(versions)]
        assert losses == pytest.approx([one.assess(table)["log_loss"] for one in (first, second)])
        assert losses[1] < losses[0]

        rows, done, seen = customers(2000, seed=3), Event(), [[], []]
        expected = {
            n: one.predict(rows)["probabilities"] for n, one in enumerate((first, second), 1)
        }

        def keep_asking(client, numbers):
            while not done.is_set():
                row = len(numbers) % len(rows)
                answer = ask(client, rows[row])
                assert answer["probabilities"][0] == pytest.approx(expected[answer["version"]][row])
                numbers.append(answer["version"])

        with ThreadPoolExecutor(2) as pool:
            load = pool.map(keep_asking, clients, seen)
            try:
                wait_until(lambda: all(len(numbers) > 100 for numbers in seen))
                server.put("/models/churn/aliases/live", {"version": 2})
                wait_until(lambda: all(numbers.count(2) > 100 for numbers in seen))
            finally:
                done.set()
                list(load)
        assert all(numbers == sorted(numbers) for numbers in seen)
        assert server.get("/metrics/churn/drift")["drifted"] == []

        # Incomes now come in cents.
        shifted = customers(4000, seed=4).with_columns(pl.col("income") * 100)
        for client, part in zip(clients, shifted.iter_slices(2000), strict=True):
            ask(client, part)
        total = 2000 * 2 + 4000 + sum(map(len, seen))
        wait_until(lambda: server.get("/metrics/churn/drift")["rows"] >= total - 2)
        assert server.get("/metrics/churn/drift")["drifted"] == ["income"]

        assert server.post("/models/churn/rollback")["version"] == 1
        everywhere(lambda client: ask(client, rows[0])["version"] == 1)
        server.http.delete(f"/keys/{shop.key_id}")
        everywhere(lambda client: client.post("/predict/churn", json={}).status_code == 401)
        for client in clients:
            client.close()
        assert '"event": "fault"' not in server.output
