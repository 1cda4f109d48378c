"""A version's costs, and an alias's threshold, hold wherever the labels are shown."""

import json

import numpy as np
import pytest
from pytest import approx

from fitserve.scoring import load
from tests.support.data import FEATURES, customers
from tests.support.server import Version, succeeded, wait_until

COSTS = {"false_positive": 20, "false_negative": 100}
NEW = customers(400, seed=3)


def losses(predictions):
    prices = {("No", "Yes"): 20, ("Yes", "No"): 100}
    return np.array([prices.get(pair, 0) for pair in zip(NEW["churn"], predictions, strict=True)])


@pytest.fixture
def priced(server, name):
    fields = {"target": "churn", "algorithm": "logistic", "features": FEATURES, "costs": COSTS}
    return server.train(customers(), name=name, **fields)


def test_reports_count_the_costs_at_the_threshold_that_is_served(server, priced):
    ids = NEW["customer_id"].to_list()
    own = losses(priced.predict(NEW, ids=ids)["predictions"])
    server.post(f"/metrics/{priced.name}/outcomes", {"ids": ids, "actual": NEW["churn"].to_list()})
    live = wait_until(lambda: (one := server.get(f"/metrics/{priced.name}/live"))["rows"] and one)

    for report in priced.assess(NEW), live:
        assert (report["threshold"], report["costs"]) == (priced.details["threshold"], COSTS)
        assert (report["cost"], report["mean_cost"]) == approx((own.sum(), own.mean()))
        blind = min(losses([label] * len(NEW)).mean() for label in ("No", "Yes"))
        assert report["baseline"]["mean_cost"] == approx(blind)
    at_half = losses(priced.predict(NEW, threshold=0.5)["predictions"])
    assert priced.assess(NEW, threshold=0.5)["cost"] == at_half.sum()


def test_versions_are_compared_by_the_first_costs_among_them(server, priced):
    fields = {"target": "churn", "algorithm": "logistic", "features": FEATURES, "threshold": 0.9}
    timid = server.train(customers(), name=priced.name, **fields)

    found = server.post(
        f"/metrics/{priced.name}/compare", {"versions": [2, 1], "rows": NEW.to_dicts()}
    )

    first, second = (losses(one.predict(NEW)["predictions"]).mean() for one in (priced, timid))
    [by_cost] = (one for one in found["differences"] if one["metric"] == "mean_cost")
    assert (by_cost["difference"], by_cost["better"]) == (approx(first - second), 1)


def test_a_file_and_a_card_taken_by_an_alias_have_its_threshold(server, priced):
    path = f"/models/{priced.name}"
    server.put(f"{path}/aliases/live", {"version": 1, "threshold": 0.625})
    served = server.post(f"/predict/{priced.name}", {"rows": NEW.to_dicts()})["predictions"]

    content = server.http.get(f"{path}/versions/live/export").content
    copy = succeeded(server.http.post(f"{path}-copy/import", content=content))

    assert load(content).predict(NEW).predictions == served != priced.predict(NEW)["predictions"]
    assert copy["threshold"] == 0.625
    counts = server.get(f"/metrics/{priced.name}")["confusion_matrix"]
    assert server.get(f"/metrics/{priced.name}-copy")["confusion_matrix"] == counts
    assert "probability of 0.625" in server.http.get(f"{path}/versions/live/card.html").text
    assert "probability of 0.625" not in server.http.get(f"{path}/versions/1/card.html").text
    assert load(priced.export()).predict(NEW).predictions == priced.predict(NEW)["predictions"]


def test_a_job_says_that_its_promotion_ends_the_aliass_threshold(server, priced):
    server.put(f"/models/{priced.name}/aliases/live", {"version": 1, "threshold": 0.625})

    body = {"rows": NEW.to_dicts(), "promote": True}
    job = server.post(f"/models/{priced.name}/retrain", body, wait=100)

    assert "had a threshold of 0.625" in json.dumps(job["warnings"])
    answer = server.post(f"/predict/{priced.name}", {"rows": NEW.to_dicts()[:1]})
    assert answer["threshold"] == Version(server, job).details["threshold"]
