"""Dates, free text and categories of thousands of levels are put to use, without a leak."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from pytest import approx

from tests.support.server import refusal

ALGORITHMS = ["linear", "svm", "tree", "forest", "boosting", "neural_net"]


def train(server, table, algorithm, **fields):
    params = {"svm": {"kernel": "linear"}, "forest": {"trees": 20}}.get(algorithm, {})
    fields = {"target": "y", "params": params, "validation": {"method": "holdout"}} | fields
    return server.train(table, algorithm=algorithm, **fields)


def check_explanation(version, rows, names):
    answer = version.predict(rows, explain=True)
    for explanation, prediction in zip(answer["explanations"], answer["predictions"], strict=True):
        assert list(explanation["contributions"]) == names
        assert explanation["base"] + sum(explanation["contributions"].values()) == approx(
            prediction
        )
    assert [one["feature"] for one in version.report["importance"]] == names
    assert version.predict_file(rows)["predictions"] == approx(answer["predictions"])
    assert version.predict(rows.select(one["name"] for one in version.details["features"]).rows())[
        "predictions"
    ] == approx(answer["predictions"])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_date_gives_a_trend_and_a_calendar(server, algorithm):
    random = np.random.default_rng(0)
    times = [
        datetime(2022, 1, 1) + timedelta(hours=int(h))
        for h in random.integers(24 * 1095, size=4000)
    ]
    y = [
        5 * (t.weekday() > 4) + 4 * (t.month == 12) + 3 * (8 <= t.hour < 18) + t.timestamp() / 3e7
        for t in times
    ]
    table = pl.DataFrame(
        {"at": [t.isoformat() for t in times], "y": y + random.normal(0, 0.3, 4000)}
    )

    version = train(server, table, algorithm)

    assert version.details["features"] == [{"name": "at", "type": "datetime"}]
    assert version.report["r2"] > 0.93
    check_explanation(version, table.head(3), ["at"])
    if algorithm == "linear":
        days = version.predict([["2024-06-07"], ["2024-06-08"], [None]])["predictions"]
        assert days[1] - days[0] == approx(5, abs=0.1)
        assert days[2] == approx(table["y"].mean())
        assert (
            "at[month]=Dec" in version.estimates
            or version.details["reference_levels"]["at[month]"] == "Dec"
        )


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_thousands_of_levels_are_learnt_and_noise_levels_are_not(server, algorithm):
    random = np.random.default_rng(0)
    shop, noise = random.integers(2000, size=(2, 16_000))
    y = random.normal(size=2000)[shop] + random.normal(0, 0.5, 16_000)
    table = pl.DataFrame(
        {
            "shop": np.char.add("s", shop.astype(str)),
            "clerk": np.char.add("c", noise.astype(str)),
            "y": y,
        }
    )

    version, idle = (
        train(server, table, algorithm),
        train(server, table, algorithm, features=["clerk"]),
    )

    # The truth explains 0.8, and six rows a level bring that to about 0.75.
    assert 0.7 < version.report["r2"] < 0.8
    assert -0.05 < idle.report["r2"] < 0.005
    assert version.predict([["new", "new"]])["predictions"] == approx([y.mean()], abs=0.25)
    check_explanation(version, table.head(3), ["shop", "clerk"])


def reviews(rows, seed):
    random = np.random.default_rng(seed)
    fillers = [f"word{n}" for n in range(300)]
    mood = random.integers(3, size=rows)
    cues = [["awful", "broken"], ["fine", "okay"], ["great", "superb"]]
    texts = [
        " ".join(random.permutation([*random.choice(fillers, 7), random.choice(cues[k])])) + "!"
        for k in mood
    ]
    label = np.array(["bad", "fair", "good"])[mood]
    return pl.DataFrame(
        {
            "review": texts,
            "size": random.normal(size=rows),
            "y": mood + random.normal(0, 0.2, rows),
            "label": label,
        }
    )


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_free_text_is_read_by_its_words(server, algorithm):
    version = train(server, reviews(1500, 0), algorithm, exclude=["label"])

    rows = [{"review": words, "size": 0} for words in ("Simply GREAT.", "broken, sadly", None)]
    assert version.details["features"][0] == {"name": "review", "type": "text"}
    assert version.report["r2"] > 0.85
    assert version.predict(rows)["predictions"] == approx([2, 0, 1], abs=0.45)
    assert version.assess(reviews(300, 1))["r2"] > 0.85
    check_explanation(version, reviews(3, 1), ["review", "size"])
    assert server.http.get(f"/metrics/{version.name}/plots/effects.svg").is_success


def test_text_tells_many_classes_and_noise_reports_as_noise(server):
    table = reviews(1500, 0)
    fields = {"target": "label", "features": ["review"], "validation": {}}

    real, noise = (
        train(server, rows, "boosting", **fields)
        for rows in (table, table.with_columns(pl.col("label").shuffle(0)))
    )

    assert real.report["accuracy"] > 0.97
    assert noise.report["auc"] == approx(0.5, abs=0.04)
    assert server.http.get(f"/metrics/{real.name}/plots/tree.svg").is_success


def test_a_reference_among_thousands_of_levels_is_refused(server):
    shops = np.arange(6000) % 1200
    table = pl.DataFrame({"shop": np.char.add("s", shops.astype(str)), "y": shops % 7 + 0.5})

    response = server.submit(table, target="y", algorithm="linear", reference_levels={"shop": "s1"})

    assert "past 1,000 levels" in refusal(response)


@pytest.mark.parametrize("role", ["offset", "exposure"])
def test_a_sampled_explanation_walks_all_the_way_through_text_and_scales(server, role):
    table = reviews(600, 0).with_columns(scale=1 + pl.int_range(pl.len()) % 5 / 2)
    version = train(server, table, "neural_net", task="regression", **{role: "scale"})

    explanations = version.predict(table.head(6), explain=True)["explanations"]

    # The base is what the contributions leave, so a step that was missed would move it.
    expected = version.artifact.predict(version.artifact.background).mean()
    assert [one["base"] for one in explanations] == approx([expected] * 6)
    assert all(all(one["contributions"].values()) for one in explanations)
