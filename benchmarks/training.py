"""A job's time from request to version, beside the bare library's fit of the same model.

Takes the parts to run as its arguments: `small`, `poisson`, `classes`, or a number of rows.
"""

import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import BytesIO
from statistics import median

import numpy as np
import pandas as pd
import polars as pl
import psutil
from lightgbm import LGBMClassifier
from sklearn import ensemble, linear_model, neural_network, svm, tree
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.harness import header, numeric_table, row, timed, timed_job, warm_server
from fitserve.schemas.algorithms import ALGORITHMS
from tests.support.data import FEATURES, customers
from tests.support.server import UNVALIDATED, Version

# With these parameters both sides do the same work. The defaults also search for parameters.
FITS = [
    ("linear", "y", {}, linear_model.LinearRegression()),
    ("logistic", "label", {"alpha": 1e-4}, linear_model.LogisticRegression()),
    ("glm", "count", {"family": "poisson"}, linear_model.PoissonRegressor(alpha=0)),
    # scikit-learn has no ordinal model, so its nearest one stands in.
    ("ordinal", "grade", {}, linear_model.LogisticRegression()),
    ("svm", "label", {"kernel": "linear", "C": 1}, svm.LinearSVC()),
    (
        "svm",
        "label",
        {"kernel": "rbf", "C": 1, "gamma": 0.05},
        svm.SVC(gamma=0.05, cache_size=1000),
    ),
    ("tree", "label", {"min_samples_leaf": 20}, tree.DecisionTreeClassifier(min_samples_leaf=20)),
    (
        "forest",
        "label",
        {"trees": 20, "min_samples_leaf": 20},
        ensemble.RandomForestClassifier(20, min_samples_leaf=20, n_jobs=-1),
    ),
    (
        "boosting",
        "label",
        {"trees": 100, "learning_rate": 0.1, "early_stopping": False},
        LGBMClassifier(n_jobs=-1, verbosity=-1),
    ),
    (
        "neural_net",
        "label",
        {"epochs": 10, "early_stopping": False},
        neural_network.MLPClassifier((128, 64), max_iter=10),
    ),
]


def upload(server, table):
    table.write_parquet(buffer := BytesIO())
    return server.upload(buffer.getvalue())["id"]


def time_fits(server, rows):
    table = numeric_table(rows)
    table = table.with_columns(count=np.random.default_rng(0).poisson(np.exp(table["y"] / 10)))
    table = table.with_columns(grade=(table["y"] > -1).cast(int) + (table["y"] > 1))
    dataset, features = upload(server, table), table.columns[:20]
    X = table.select(features).to_numpy(order="c")
    header(f"{rows:,} rows", "job, s", "library, s", "allowed, s")
    for algorithm, target, params, peer in FITS:
        if params.get("kernel") == "rbf" and rows > 200_000:
            continue
        fields = {"algorithm": algorithm, "target": target, "params": params, "features": features}
        repeats = range(3 if algorithm in ("linear", "logistic", "glm") else 1)
        job = median(
            timed_job(server, dataset=dataset, validation=UNVALIDATED, **fields)[0] for _ in repeats
        )
        bare = median(timed(peer.fit, X, table[target].to_numpy())[0] for _ in repeats)
        row(
            f"`{algorithm}` {params.get('kernel', '')}".strip(),
            f"{job:.2f}",
            f"{bare:.2f}",
            f"{1.3 * bare + 1:.2f}",
        )


def time_small_jobs(server):
    dataset = upload(server, customers(500))
    header("500 rows, defaults, validated", "median job, s", "slowest of 5, s")
    for algorithm, spec in ALGORITHMS.items():
        fields = {"target": "tier", "classes": ["low", "mid", "high"]}
        if spec.params().task == "regression":
            fields = {"target": "spend"}
        times = [
            timed_job(server, dataset=dataset, algorithm=algorithm, features=FEATURES, **fields)[0]
            for _ in range(5)
        ]
        row(f"`{algorithm}`", f"{median(times):.2f}", f"{max(times):.2f}")


def time_poisson(server, rows=1_000_000):
    random = np.random.default_rng(0)
    table = numeric_table(rows, 5).drop("y", "label")
    numbers, score = table.columns, 0.2 * table["x0"].to_numpy() - 2
    for size in (4, 6, 10, 20, 50):
        codes = random.choice(size, rows, p=random.dirichlet(np.full(size, 2)))
        table = table.with_columns(pl.Series(f"of{size}", np.char.add("level", codes.astype(str))))
        score = score + random.normal(0, 0.3, size)[codes]
    frame = pd.DataFrame({series.name: series.to_numpy() for series in table})
    claims = random.poisson(np.exp(score))
    dataset = upload(server, table.with_columns(claims=claims))
    fields = {"target": "claims", "algorithm": "glm", "params": {"family": "poisson"}}
    prepare = make_column_transformer((StandardScaler(), numbers), remainder=OneHotEncoder())

    header("Poisson GLM on 1,000,000 rows", "s", "largest error of a fitted mean")
    runs = [timed_job(server, dataset=dataset, validation=UNVALIDATED, **fields) for _ in range(3)]
    exact = Version(server, runs[0][1]).predict(table.head(10_000))["predictions"]
    row("fitserve's job", f"{median(seconds for seconds, _ in runs):.2f}", "the reference")
    for options in ({}, {"alpha": 0}, {"alpha": 0, "tol": 1e-8, "max_iter": 1000}):
        peer = make_pipeline(prepare, linear_model.PoissonRegressor(**options))
        seconds = median(timed(peer.fit, frame, claims)[0] for _ in range(3))
        error = np.abs(peer.predict(frame[:10_000]) / exact - 1).max()
        row(f"`{peer[-1]}`", f"{seconds:.2f}", f"{error:.1%}")


def time_many_classes(server):
    random = np.random.default_rng(0)
    labels = random.permutation(np.repeat(np.arange(10_000), 8))
    table = pl.DataFrame(
        random.normal(size=(10_000, 16))[labels] + random.normal(0, 0.1, (80_000, 16))
    )
    dataset = upload(server, table.with_columns(label=np.char.add("c", labels.astype(str))))
    header("10,000 classes, defaults, validated", "job, s", "peak GB", "accuracy")
    for algorithm in ("neural_net", "tree"):
        with ThreadPoolExecutor(1) as pool:
            running, peak = (
                pool.submit(
                    timed_job, server, dataset=dataset, target="label", algorithm=algorithm
                ),
                0,
            )
            while not running.done():
                with suppress(psutil.NoSuchProcess):
                    peak = max([peak, *(fit.memory_info().rss for fit in server.fits())])
                time.sleep(0.1)
        seconds, job = running.result()
        row(
            f"`{algorithm}`",
            f"{seconds:.0f}",
            f"{peak / 1e9:.1f}",
            f"{Version(server, job).report['accuracy']:.3f}",
        )


def main(parts):
    warnings.simplefilter("ignore")
    named = {"small": time_small_jobs, "poisson": time_poisson, "classes": time_many_classes}
    with warm_server() as server:
        server.http.timeout = 3600
        for part in parts or ["small", "1000", "100000", "1000000", "poisson", "classes"]:
            named[part](server) if part in named else time_fits(server, int(part))


if __name__ == "__main__":
    main(sys.argv[1:])
