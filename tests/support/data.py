"""Made-up tables with a known truth, and the way to the public ones."""

import numpy as np
import polars as pl
import pytest

from tests.support.server import ROOT

PUBLIC = ROOT.parent / "shared"
FEATURES = ["income", "age", "region"]
REGIONS = {"east": -1.0, "north": 0.0, "south": 1.5, "west": 0.5}


def public(path):
    """Return a public file's path, or skip the test."""
    if not (PUBLIC / path).exists():
        pytest.skip(f"the public data is not in ../shared ({path} is absent)")
    return PUBLIC / path


def customers(rows=600, seed=0):
    """Raw features, with an identifier and gaps, and targets of every kind."""
    random = np.random.default_rng(seed)
    income = random.normal(50_000, 15_000, rows).round()
    age = random.integers(18, 80, rows).astype(float)
    region = random.choice(list(REGIONS), rows, p=[0.2, 0.4, 0.15, 0.25])
    score = (income - 50_000) / 10_000 + (age - 49) / 20 + [REGIONS[name] for name in region]
    years = random.uniform(0.2, 2, rows).round(2)
    return pl.DataFrame(
        {
            "customer_id": [f"C{seed}-{number:06}" for number in range(rows)],
            "income": income,
            "age": pl.Series(np.where(random.random(rows) < 0.05, np.nan, age), nan_to_null=True),
            "region": region,
            "years": years,
            "spend": 2e6 + 1e4 * (score + random.normal(0, 0.5, rows)),
            "churn": np.where(score + random.logistic(0, 0.5, rows) > 0.8, "Yes", "No"),
            "tier": np.array(["low", "mid", "high"])[
                np.digitize(score + random.logistic(0, 0.4, rows), [-0.8, 1.0])
            ],
            "claims": random.poisson(years * np.exp(0.3 * score)),
            "cost": random.gamma(4, np.exp(5 + 0.3 * score) / 4),
        }
    )


def varied(rows=120):
    """The customers with no gaps, and with a date and some words for each."""
    words = ["late", "bill", "happy", "moved", "asked", "refund", "twice"]
    random = np.random.default_rng(0)
    return (
        customers(rows)
        .fill_null(40)
        .with_columns(
            joined=np.datetime_as_string(np.datetime64("2020-01-01") + np.arange(rows) * 5),
            note=pl.Series([" ".join(random.choice(words, 4)) for _ in range(rows)]),
        )
    )
