"""`python -m benchmarks.soak [MINUTES]`: whether memory stays flat under every kind of work."""

import itertools
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import httpx
import numpy as np
import psutil

from benchmarks.harness import header, numeric_table, resident_bytes, row, warm_server
from benchmarks.load import load
from tests.support.server import UNVALIDATED, is_running

MINUTES = float(sys.argv[1]) if len(sys.argv) > 1 else 20
FIT = {
    "name": "m",
    "target": "label",
    "exclude": ["y"],
    "params": {"trees": 50, "early_stopping": False},
}


def churn_versions(server, turn):
    """Upload, train, promote, shadow, report and delete, so that nothing is the same for long."""
    version = server.train(numeric_table(2000, seed=turn + 10), **FIT, promote=True)
    number = version.job["version"]
    server.put("/models/m/traffic", {"shadow": [1]})
    server.http.delete(f"/datasets/{version.details['dataset']}").raise_for_status()
    if number > 3:
        server.http.delete(f"/models/m/versions/{number - 2}").raise_for_status()
    for path in ("/ops/metrics", "/metrics/m/drift", "/metrics/m/live", "/metrics/m/plots/roc.svg"):
        server.http.get(path).raise_for_status()


def main():
    with warm_server() as server, ThreadPoolExecutor() as pool:
        server.train(numeric_table(2000), **FIT, validation=UNVALIDATED)
        table, done = numeric_table(20_000, seed=1).drop("y", "label"), Event()
        rows, text = table.rows(), table.head(2000).write_csv()
        singles = [
            json.dumps({"rows": [one], "ids": [number]}) for number, one in enumerate(rows[:200])
        ]

        def flood(_):
            return load(f"{server.url}/predict/m@1", singles, 32, is_alone=False).count

        def ask_heavily(turn):
            ids = list(range(turn * 500, turn * 500 + 500))
            with httpx.Client(
                base_url=server.url, headers=server.http.headers, trust_env=False, timeout=300
            ) as client:
                assert client.post("/predict/m", json={"rows": [["bad"] * 20]}).status_code == 422
                for path, body in (
                    ("/predict/m", {"json": {"rows": rows, "ids": [*range(len(rows))]}}),
                    ("/predict/m", {"content": text}),
                    ("/predict/m", {"json": {"rows": rows[:500], "ids": ids, "explain": True}}),
                    ("/metrics/m/outcomes", {"json": {"ids": ids, "actual": [True, False] * 250}}),
                ):
                    client.post(path, **body).raise_for_status()

        def repeat(action, pause):
            turns = itertools.takewhile(lambda _: not done.wait(pause), itertools.count())
            return [action(turn) for turn in turns]

        work = [(flood, 2), (ask_heavily, 2), (lambda turn: churn_versions(server, turn), 5)]
        tasks = [pool.submit(repeat, *one) for one in work]
        api, samples = psutil.Process(server.process.pid), []
        end = time.monotonic() + 60 * MINUTES
        try:
            while time.monotonic() < end:
                time.sleep(1)
                others = [one for one in server.descendants() if is_running(one)]
                samples.append(
                    [
                        api.memory_info().rss / 1e6,
                        resident_bytes(others) / 1e6,
                        api.num_fds(),
                        api.num_threads(),
                        len(others),
                    ]
                )
        finally:
            done.set()
        requests, heavy, versions = (task.result() for task in tasks)
        assert '"event": "fault"' not in server.output
    header(
        "median, by fifths",
        "API, MB",
        "the other processes, MB",
        "open files",
        "threads",
        "processes",
    )
    for number, part in enumerate(np.array_split(samples, 5), 1):
        row(
            f"to {number * MINUTES / 5:g} min",
            *(f"{value:,.0f}" for value in np.median(part, axis=0)),
        )
    print(f"\n{sum(requests):,.0f} single rows, {len(heavy)} heavy rounds, {len(versions)} fits")


if __name__ == "__main__":
    main()
