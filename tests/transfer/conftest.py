from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from tests.support.data import FEATURES, customers

ALL = [*FEATURES, "joined", "note", "shop"]
SMALL = {"trees": 4, "max_leaves": 8, "early_stopping": False, "min_samples_leaf": 5}
# Between them, these have every kind of part.
REQUESTS = {
    "boosting": {"target": "churn", "features": ALL, "params": SMALL},
    "forest": {"target": "tier", "features": ALL, "params": {"trees": 3}},
    "glm": {
        "target": "claims",
        "exposure": "years",
        "params": {"family": "poisson"},
        "validation": {},
    },
    "linear": {
        "target": ["spend", "cost"],
        "offset": "years",
        "params": {"degree": 2, "interactions": True, "penalty": "ridge", "alpha": "cv"},
    },
    "logistic": {"target": "churn", "weight": "years", "weight_type": "precision"},
    "ordinal": {"target": "tier", "classes": ["low", "mid", "high"]},
    "svm": {"target": "tier", "params": {"C": 1, "gamma": 0.3}},
    "kernel_ridge": {"target": "churn", "params": {"alpha": 1, "gamma": 0.3}},
    "neural_net": {"target": "tier", "params": {"hidden": [6, 4], "knots": 3, "epochs": 5}},
    "auto": {"target": "spend", "params": {"time_limit": 1}, "validation": {}},
}


@pytest.fixture(scope="session")
def table():
    random, rows = np.random.default_rng(0), customers(600)
    hours = random.integers(20_000, size=len(rows)).tolist()
    words = {"Yes": ["late", "broken", "and", "the"], "No": ["good", "quick", "and", "the"]}
    return rows.with_columns(
        joined=pl.Series([datetime(2022, 1, 1) + timedelta(hours=hour) for hour in hours]),
        note=pl.Series([" ".join(random.choice(words[label], 3)) for label in rows["churn"]]),
        shop=pl.Series([f"shop {number}" for number in random.integers(150, size=len(rows))]),
    )


@pytest.fixture(scope="session")
def versions(server, table):
    usual = {"features": FEATURES, "validation": {"method": "holdout"}}
    types = {"types": {"note": "text", "shop": "category"}}
    return {
        name: server.train(
            table, algorithm=name, **usual | own | (types if "features" in own else {})
        )
        for name, own in REQUESTS.items()
    }


@pytest.fixture(scope="session")
def files(versions):
    return {name: version.export() for name, version in versions.items()}
