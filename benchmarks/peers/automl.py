"""Fits one AutoML tool in its own environment: `automl.py TOOL FOLDER SECONDS`."""

import atexit
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from threading import Thread

import numpy as np
import pandas as pd

os.environ["DO_NOT_TRACK"] = "1"
tool, folder, seconds = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
train, test = (pd.read_parquet(folder / f"{name}.parquet") for name in ("train", "test"))
has_classes, test = not pd.api.types.is_numeric_dtype(train["y"]), test.drop(columns="y")
classes = sorted(train["y"].unique())


def autogluon():
    from autogluon.tabular import TabularPredictor

    kind = "regression" if not has_classes else "binary" if len(classes) == 2 else "multiclass"
    metric = "log_loss" if has_classes else "root_mean_squared_error"
    predictor = TabularPredictor(
        "y",
        kind,
        metric,
        folder / "model",
        verbosity=0,
        learner_kwargs={"label_count_threshold": 1},
    )
    yield
    predictor.fit(train, presets="best_quality", time_limit=seconds)
    yield
    predictor.persist(max_memory=None)
    yield (lambda X: predictor.predict_proba(X)[classes]) if has_classes else predictor.predict


def flaml():
    from flaml import AutoML

    search = AutoML()
    task, metric = ("classification", "log_loss") if has_classes else ("regression", "rmse")
    yield
    search.fit(dataframe=train, label="y", task=task, metric=metric, time_budget=seconds, verbose=0)
    yield
    yield search.predict_proba if has_classes else search.predict


def are_free(port):
    """H2O takes a port and the next."""
    try:
        with socket.socket() as one, socket.socket() as other:
            one.bind(("127.0.0.1", port))
            other.bind(("127.0.0.1", port + 1))
    except OSError:
        return False
    return True


def h2o_automl():
    import h2o
    from h2o.automl import H2OAutoML

    port = next(filter(are_free, range(20_000, 30_000, 2)))
    # With a list of its members, the cluster looks for no others.
    (folder / "members").write_text(f"127.0.0.1:{port}\n")
    command = [
        "java",
        "-jar",
        Path(h2o.__file__).parent / "backend/bin/h2o.jar",
        "-port",
        str(port),
    ]
    command += ["-ip", "127.0.0.1", "-web_ip", "127.0.0.1", "-flatfile", folder / "members"]
    server = subprocess.Popen(
        [*command, "-ice_root", folder / "h2o"], stdout=subprocess.PIPE, text=True
    )
    atexit.register(lambda: (server.kill(), server.wait()))
    next(line for line in server.stdout if "Cloud of size 1 formed" in line)
    Thread(target=server.stdout.read, daemon=True).start()
    h2o.connect(url=f"http://127.0.0.1:{port}", verbose=False)
    is_number = pd.api.types.is_numeric_dtype
    types = {name: "numeric" if is_number(train[name]) else "enum" for name in train}

    def upload(table):
        return h2o.H2OFrame(table, column_types={k: v for k, v in types.items() if k in table})

    def predict(table):
        answers = search.predict(upload(table)).as_data_frame()
        return answers[classes] if has_classes else answers["predict"]

    metric, frame = "logloss" if has_classes else "RMSE", upload(train)
    search = H2OAutoML(max_runtime_secs=seconds, sort_metric=metric, stopping_metric=metric, seed=0)
    yield
    search.train(y="y", training_frame=frame)
    yield
    yield predict


def time_one_row(predict):
    start = time.perf_counter()
    predict(test.head(1))
    return time.perf_counter() - start


steps = {"autogluon": autogluon, "flaml": flaml, "h2o": h2o_automl}[tool]()
next(steps)
start = time.perf_counter()
next(steps)
took, predict = time.perf_counter() - start, next(steps)
result = {"predictions": np.asarray(predict(test), dtype=float).tolist(), "seconds": took}
result["row_seconds"] = np.median([time_one_row(predict) for _ in range(9)])
(folder / f"{tool}.json").write_text(json.dumps(result))
