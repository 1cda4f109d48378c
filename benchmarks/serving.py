"""fitserve beside other model servers, in one run. An argument may name the tables' folder."""

import json
import sys
import timeit
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.cases import HEADLINE, OTHERS, PARAMS
from benchmarks.harness import header, load_artifact, row, warm_server
from benchmarks.load import SERVER_CORE, load, pin
from tests.support.server import UNVALIDATED

BATCH = 1000
REAL_TABLES = {"Adult": ("adult.csv.gz", "income"), "Telco": ("telco_churn.csv", "Churn")}


def measure(url, as_body, X, expected, tolerance):
    """Return single rows a second, their median ms, and thousands of rows a second in batches."""

    def checker(runs):
        def check(responses):
            for run, response in zip(runs, responses, strict=True):
                errors = np.abs(peers.last_numbers(response, len(run)) - expected[run])
                # ONNX Runtime's float32 sends a rare row down another branch.
                assert errors.max() < 0.05, response.text[:1000]
                assert len(run) == 1 or np.median(errors) < tolerance, response.text[:1000]

        return check

    singles = np.arange(200)[:, None]
    batches = [np.random.default_rng(seed).permutation(BATCH) for seed in range(4)]
    results = [
        load(url, [as_body(X[run]) for run in runs], connections, checker(runs))
        for runs, connections in ((singles, 32), (singles, 1), (batches, 4))
    ]
    return results[0].rate, results[1].median_ms, results[2].rate * BATCH / 1000


def measure_peer(peer, case, folder):
    with peer.serve(folder) as url:
        expected = np.load(folder / "expected.npy")
        return measure(url, lambda X: peer.body(X, folder), case.new_rows(), expected, 1e-3)


def measure_own(server, case, path="/predict/{}", as_body=peers.as_lists):
    X = case.new_rows()
    expected = load_artifact(server, case.name).predict(X)[:, -1]
    return measure(server.url + path.format(case.name), as_body, X, expected, 1e-12)


def cell(figures):
    rate, median, batch_rate = figures
    return f"{rate:,.0f} / {median:.3f} / {batch_rate:,.0f}"


def ratios(own, others):
    rates, medians, batch_rates = zip(*others, strict=True)
    return (
        f"{own[0] / max(rates):.1f} / {min(medians) / own[1]:.1f} / {own[2] / max(batch_rates):.1f}"
    )


def compare_servers(server, folders):
    header("", *(case.title for case in HEADLINE))
    theirs = []
    for peer in [*peers.MODEL_SERVERS, peers.BY_HAND]:
        theirs.append([measure_peer(peer, case, folders[case]) for case in HEADLINE])
        row(peer.title, *map(cell, theirs[-1]))
    ours = [measure_own(server, case) for case in HEADLINE]
    row("fitserve", *map(cell, ours))
    tensors = [
        measure_own(server, case, "/v2/models/{}/infer", peers.as_tensor) for case in HEADLINE
    ]
    row("fitserve at `/v2`", *map(cell, tensors))
    with peers.BARE.serve(server.folder) as url:
        X = HEADLINE[0].new_rows()
        runs = ((X[:1], 32, 150), (X[:1], 1, 150), (X, 4, 45_000))
        floor = [load(f"{url}?{size}", [peers.as_lists(rows)], count) for rows, count, size in runs]
    row(peers.BARE.title, cell((floor[0].rate, floor[1].median_ms, floor[2].rate)), "", "")
    row("times the best model server", *map(ratios, ours, zip(*theirs[:-1], strict=True)))
    row(f"times {peers.BY_HAND.title}", *map(ratios, ours, zip(theirs[-1], strict=True)))


def compare_shapes(server, folders):
    header("", "fitserve", peers.BY_HAND.title)
    for case in OTHERS:
        theirs = measure_peer(peers.BY_HAND, case, folders[case])
        row(case.title, cell(measure_own(server, case)), cell(theirs))


def compare_scorers(server, folders):
    header("µs, fitserve / ONNX Runtime", "1 row", f"{BATCH:,} rows")
    for case, folder in folders.items():
        artifact, X = load_artifact(server, case.name), case.new_rows()
        theirs = map(float, peers.run_in_onnx("onnx_session.py", folder).split())
        with threadpool_limits(1):
            ours = [
                min(timeit.repeat(lambda a=artifact, X=rows: a.predict(X), number=n, repeat=20)) / n
                for rows, n in ((X[:1], 500), (X, 5))
            ]
        row(
            case.title,
            *(f"{a * 1e6:,.1f} / {b * 1e6:,.1f}" for a, b in zip(ours, theirs, strict=True)),
        )


def measure_records(server, name, table, **options):
    """The figures of `measure` for records, whose answers are checked only against each other."""
    singles = [json.dumps({"rows": [one]} | options) for one in table.head(200).to_dicts()]
    batches = [
        json.dumps({"rows": table.sample(BATCH, shuffle=True, seed=seed).to_dicts()} | options)
        for seed in range(4)
    ]
    url = f"{server.url}/predict/{name}"
    results = [load(url, *run) for run in ((singles, 32), (singles, 1), (batches, 2))]
    return results[0].rate, results[1].median_ms, results[2].rate * BATCH / 1000


def compare_records(server, tables):
    header("records", *(case.title for case in HEADLINE))
    numbers = pl.DataFrame(HEADLINE[0].new_rows(), HEADLINE[0].table().columns[:-1])
    asked = {"numbers": {}, "`interval`": {"interval": 0.9}, "`explain`": {"explain": True}}
    for title, options in asked.items():
        row(title, *(cell(measure_records(server, c.name, numbers, **options)) for c in HEADLINE))
    for title, (table, names) in tables.items():
        row(title, *(cell(measure_records(server, name, table)) for name in names))


def train_real(server, path, target):
    """Return the table as a client would have it, with null for a gap, and its models' names."""
    names = [
        server.train(
            path, target=target, algorithm=name, params=PARAMS[name], validation=UNVALIDATED
        ).name
        for name in (case.algorithm for case in HEADLINE)
    ]
    return pl.read_csv(path, null_values=["?", " "]).drop(target), names


def main(tables=None):
    with TemporaryDirectory() as work, warm_server() as server:
        folders = {case: peers.fit(case, work) for case in HEADLINE + OTHERS}
        for case in folders:
            case.train(server)
        real = {
            title: train_real(server, Path(tables, name), target)
            for title, (name, target) in (REAL_TABLES if tables else {}).items()
        }
        pin(server.process.pid, {SERVER_CORE})
        compare_servers(server, folders)
        compare_shapes(server, folders)
        compare_records(server, real)
        compare_scorers(server, folders)


if __name__ == "__main__":
    main(*sys.argv[1:])
