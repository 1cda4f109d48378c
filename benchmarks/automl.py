"""`auto` beside AutoGluon, FLAML and H2O, given the same time: `automl TABLES WORK [NAME…]`.

Each tool's predictions are kept in the folder WORK. Delete one to have it made again.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import statsmodels.api as sm
from sklearn import datasets
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

from benchmarks import peers
from benchmarks.harness import header, row, timed_job, warm_server
from benchmarks.load import load
from tests.support.server import Version

SECONDS = 30
PEERS = {
    "autogluon": ["autogluon.tabular[lightgbm,catboost,xgboost]==1.6.3", "torch==2.13.0"],
    "flaml": ["flaml[automl]==2.8.0", "pyarrow"],
    "h2o": ["h2o==3.46.0.12", "pandas", "pyarrow"],
}
# By name: the source, the target, whether it is classes, and the identifiers and leaks to drop.
REPORTED = {
    "Adult": ("adult.csv.gz", "income", True, []),
    "car claims": ("car_insurance_claims.csv.gz", "clm", True, ["numclaims", "claimcst0"]),
    "letters": ("letter_recognition.csv", "letter", True, []),
    "breast cancer": (datasets.load_breast_cancer, "target", True, []),
    "1996 election": (sm.datasets.anes96, "PID", True, []),
    "penguins": ("penguins.csv", "sex", True, []),
    "RAND visits": (sm.datasets.randhie, "mdvis", False, []),
    "bike sharing": (
        "bike_sharing_hourly.csv.gz",
        "cnt",
        False,
        ["instant", "casual", "registered"],
    ),
    "white wine": ("winequality-white.csv", "quality", False, []),
    "Ames": ("ames_housing.csv", "SalePrice", False, ["Order", "PID"]),
}
# The portfolio was chosen on these alone.
TUNED_ON = {
    "Telco": ("telco_churn.csv", "Churn", True, ["customerID"]),
    "Titanic": ("titanic.csv", "Survived", True, ["PassengerId"]),
    "digits": (datasets.load_digits, "target", True, []),
    "red wine": ("winequality-red.csv", "quality", True, []),
    "California": ("california_housing.csv.gz", "median_house_value", False, []),
    "diabetes": (datasets.load_diabetes, "target", False, []),
    "affairs": (sm.datasets.fair, "affairs", False, []),
}


def split_table(tables, source, target, has_classes, dropped):
    """Return three quarters of the rows and the rest, with the target as `y`."""
    if isinstance(source, str):
        options = {"separator": ";" if "wine" in source else ",", "null_values": ["NA", " "]}
        table = pl.read_csv(Path(tables, source), infer_schema_length=None, **options)
    else:
        frame = source(as_frame=True).frame if callable(source) else source.load_pandas().data
        table = pl.DataFrame(frame.to_dict("list"))
    table = table.drop(dropped).rename({target: "y"}).drop_nulls("y")
    if has_classes:
        table = table.with_columns(y="is " + pl.col("y").cast(pl.String))
    labels = table["y"].to_numpy() if has_classes else None
    parts = train_test_split(np.arange(len(table)), random_state=0, stratify=labels)
    return [table[rows] for rows in parts]


def loss(test, predictions):
    if test["y"].dtype == pl.String:
        shares = np.clip(predictions, 1e-15, 1)
        return log_loss(test["y"], shares / shares.sum(axis=1, keepdims=True))
    return root_mean_squared_error(test["y"], predictions)


def run_peer(tool, folder):
    if not (folder / f"{tool}.json").exists():
        python = peers.install(tool, PEERS[tool]) / "python"
        command = [python, "-Wignore", peers.HERE / "automl.py", tool, folder, str(SECONDS)]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return json.loads((folder / f"{tool}.json").read_text())


def run_auto(server, train, test):
    task = "classification" if train["y"].dtype == pl.String else "regression"
    order = {"target": "y", "task": task, "params": {"time_limit": SECONDS}}
    seconds, job = timed_job(server, dataset=server.upload(train)["id"], **order)
    version = Version(server, job)
    answer, one = version.predict(test), test.head(1).to_dicts()
    url = f"{server.url}/predict/{version.reference}"
    row_seconds = load(url, [json.dumps({"rows": one})], 1).median_ms / 1000
    name = "log_loss" if task == "classification" else "rmse"
    return {
        "predictions": answer.get("probabilities", answer["predictions"]),
        "seconds": seconds,
        "row_seconds": row_seconds,
        "report": [version.report[name], *version.report["confidence"][name]],
    }


def main(tables, work, *names):
    titles = ["`auto`", "its report", "AutoGluon", "FLAML", "H2O", "fit, s", "one row, ms"]
    header("log loss or RMSE", "rows", *titles)
    ratios = []
    with warm_server() as server:
        for name in names or REPORTED:
            train, test = split_table(tables, *(REPORTED | TUNED_ON)[name])
            folder = Path(work, name.replace(" ", "-")).absolute()
            folder.mkdir(parents=True, exist_ok=True)
            train.write_parquet(folder / "train.parquet")
            test.write_parquet(folder / "test.parquet")
            results = [run_auto(server, train, test), *(run_peer(tool, folder) for tool in PEERS)]
            losses = [loss(test, np.array(one["predictions"])) for one in results]
            reported = results[0]["report"]
            ratios.append(np.divide([reported[0], *losses[1:]], losses[0]))
            own, *theirs = (f"{one:.5g}" for one in losses)
            times = [
                " / ".join(f"{scale * one[key]:.{digits}f}" for one in results)
                for key, scale, digits in (("seconds", 1, 0), ("row_seconds", 1000, 2))
            ]
            row(
                name,
                f"{len(train):,}",
                own,
                "{:.5g} ({:.5g} to {:.5g})".format(*reported),
                *theirs,
                *times,
            )
    means = np.exp(np.log(ratios).mean(axis=0))
    row("geometric mean, over `auto`'s", "", 1, *(f"{mean:.3f}" for mean in means), "", "")


if __name__ == "__main__":
    main(*sys.argv[1:])
