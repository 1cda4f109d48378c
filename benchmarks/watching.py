"""What watching costs, how fast changes spread, and how often drift is a false alarm."""

import json
import sys
import time
from statistics import median

import numpy as np

from benchmarks.cases import HEADLINE
from benchmarks.harness import header, row, timed, warm_server
from benchmarks.load import CORES, SERVER_CORE, load, pin
from tests.support.drifting import awkward_table, false_alarm_rate
from tests.support.model_files import Opened
from tests.support.server import connect_to_each

ROUNDS = 5


def cost_of_watching():
    """Beside the same version without its histograms, which counts nothing. Rounds take turns."""
    with warm_server() as server:
        for case in HEADLINE:
            content = case.train(server).export()
            (bare := Opened(content)).artifact["profile"] = None
            for name, file in (
                ("bare", bare.close()),
                ("shadowed", content),
                ("shadowed", content),
            ):
                path = f"/models/{case.name}-{name}/import"
                server.http.post(path, content=file).raise_for_status()
            server.put(f"/models/{case.name}-shadowed/traffic", {"shadow": [2]})
        pin(server.process.pid, {SERVER_CORE})
        header("", "not watched", "watched", "with `ids`", "with a shadow", "batches, watched")
        for case in HEADLINE:
            X = case.new_rows().tolist()
            plain = [json.dumps({"rows": [x]}) for x in X[:200]]
            kept = [json.dumps({"rows": [x], "ids": [f"order-{n}"]}) for n, x in enumerate(X[:200])]
            runs = [("-bare", plain), ("", plain), ("", kept), ("-shadowed", plain)]
            runs += [(suffix, [json.dumps({"rows": X})]) for suffix in ("-bare", "")]
            rates = np.array(
                [
                    [
                        load(
                            f"{server.url}/predict/{case.name}{s}", b, 32 if len(b) > 1 else 4
                        ).rate
                        for s, b in runs
                    ]
                    for _ in range(ROUNDS)
                ]
            )
            shares = np.median(
                np.column_stack([rates[:, 1:4] / rates[:, :1], rates[:, 5] / rates[:, 4]]), axis=0
            )
            row(case.title, f"{median(rates[:, 0]):,.0f}", *(f"{share:.0%}" for share in shares))
        fates = {
            key[1:]: n for key, n in server.figures().items() if key[0] == "fitserve_log_rows_total"
        }
        print("\nPredictions with ids:", fates)
        pin(server.process.pid, set(CORES))


def spread_of_changes():
    with warm_server("--workers", "2") as server:
        case, moves, revocations = HEADLINE[1], [], []
        content = case.train(server).export()
        server.http.post(f"/models/{case.name}/import", content=content).raise_for_status()
        clients = connect_to_each(server, server.http.headers)
        path, body = f"/predict/{case.name}", {"rows": case.new_rows(1).tolist()}

        def until(check, **options):
            """Return the seconds to the last answer that was of the old state."""
            start, waiting = time.perf_counter(), clients
            last = start
            while waiting := [c for c in waiting if not check(c.post(path, json=body, **options))]:
                last = time.perf_counter()
            return last - start

        for number in [2, 1] * 10:
            server.put(f"/models/{case.name}/aliases/live", {"version": number})
            moves.append(until(lambda answer, n=number: answer.json()["version"] == n))
            key = server.post("/keys", {"name": "timed", "scope": "predict"})
            headers = {"Authorization": f"Bearer {key['key']}"}
            assert all(one.post(path, json=body, headers=headers).is_success for one in clients)
            server.http.delete(f"/keys/{key['id']}")
            revocations.append(until(lambda answer: answer.status_code == 401, headers=headers))
        header("the slowest of 20", "seconds")
        row("a move reaches both processes", f"{max(moves):.2f}")
        row("a revocation reaches both processes", f"{max(revocations):.2f}")

        X, random = case.new_rows(50_000).tolist(), np.random.default_rng(0)
        for start in range(0, 10**6, len(X)):
            ids = [f"order-{number}" for number in range(start, start + len(X))]
            server.post(path, {"rows": X, "ids": ids})
            outcomes = {"ids": ids, "actual": random.integers(2, size=len(X)).tolist()}
            server.post(f"/metrics/{case.name}/outcomes", outcomes)
        time.sleep(2)
        header("on a million rows", "seconds")
        for kind in ("live", "drift"):
            seconds, report = timed(server.get, f"/metrics/{case.name}/{kind}")
            assert report["rows"] >= 10**6
            row(f"`{kind}`", f"{seconds:.2f}")


def false_alarms():
    sizes = {10: 50, 100: 50, 1000: 50, 30_000: 3, 1_000_000: 1}
    header("training rows", *(f"{size:,} served" for size in sizes))
    with warm_server() as server:
        for rows in (100, 1000):
            artifacts = [
                server.train(
                    awkward_table(rows, seed),
                    target="y",
                    algorithm=("linear", "tree", "boosting")[seed % 3],
                    params={"trees": 20} if seed % 3 == 2 else {},
                    types={"rare": "category"},
                ).artifact
                for seed in range(100)
            ]
            rates = (false_alarm_rate(artifacts, [size], n) for size, n in sizes.items())
            row(f"{rows:,}", *(f"{rate:.2%}" for rate in rates))


if __name__ == "__main__":
    for part in sys.argv[1:] or ("cost_of_watching", "spread_of_changes", "false_alarms"):
        globals()[part]()
