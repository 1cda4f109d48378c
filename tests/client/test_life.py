"""A model's life through the client."""

from datetime import UTC, datetime
from operator import attrgetter

import numpy as np
import polars as pl
import pytest

from fitserve.client import JobFailed, options
from fitserve.errors import InvalidRequest
from fitserve.schemas.datasets import ReadOptions
from fitserve.schemas.predictions import PredictOptions, ScoreOptions
from fitserve.schemas.training import RetrainRequest, TrainRequest
from tests.support.data import FEATURES, customers


def test_from_training_to_deletion(client, server, name, tmp_path):
    seen, sent, later = [], [], customers(300, seed=1)
    first = client.train(
        customers().to_pandas(),
        name=name,
        target="churn",
        algorithm="logistic",
        features=np.array(FEATURES),
        seed=np.int64(3),
        on_progress=seen.append,
        on_upload=lambda *counts: sent.append(counts),
    )
    second = client.wait(client.retrain(name, customers(seed=2), wait=False))

    assert (seen[0].status, seen[-1], sent[-1][0]) == ("queued", first, sent[-1][1])
    assert [(one.version, one.aliases) for one in client.versions(name)] == [(2, []), (1, ["live"])]
    assert client.report(first).model_dump(mode="json") == server.get(f"/metrics/{name}")
    assert client.report(name, costs={"false_positive": 1, "false_negative": 9}).threshold < 0.4
    report = client.evaluate(second, later.to_dicts())
    predicted = client.predict(second, later)["prediction"]
    assert report.accuracy == pytest.approx((predicted == later["churn"]).mean())
    assert client.compare(name, ["live", 2], later).reports[1].auc == report.auc
    assert client.promote(f"{name}@latest").version == 2
    assert client.drift(name, since=datetime(2020, 1, 1, tzinfo=UTC)).rows == 300
    assert client.rollback(name).version == 1
    assert [one.kind for one in client.history(name)] == ["rollback", "move", "move"]

    job = client.batch(second, later, keep="customer_id")
    assert client.read_dataset(job.result)["prediction"].equals(predicted)
    client.export(second, tmp_path / "file")
    copy = client.import_version(name, tmp_path / "file")
    assert client.predict(copy, later)["prediction"].equals(predicted)

    client.delete_version(copy)
    assert client.model(name).latest == 2
    client.delete_model(name)
    client.delete_dataset(job.result)
    assert name not in [one.name for one in client.models()]
    assert job.result not in [one.id for one in client.datasets()]


def test_a_rating_table_has_the_levels_as_they_are_spelt(client, name):
    table = customers(300).with_columns(pl.col("region").replace({"east": "007", "west": "=west"}))
    fields = {"features": ["region"], "exposure": "years", "params": {"family": "poisson"}}
    job = client.train(
        table, name=name, target="claims", algorithm="glm", validation={"method": "none"}, **fields
    )

    rating = client.rating_table(job).drop_nulls("level")

    rates = dict(table.group_by("region").agg(pl.sum("claims") / pl.sum("years")).rows())
    expected = {level: rate / rates["north"] for level, rate in rates.items()}
    assert dict(rating["level", "relativity"].rows()) == pytest.approx(expected)


def test_the_card_is_the_servers_page(client, server, churn):
    if not any(path.endswith("/card.html") for path in server.get("/openapi.json")["paths"]):
        pytest.skip("the server has no route for cards")

    assert churn.name in client.card(churn.name)
    assert "<html" in client.card(churn.reference)


def test_a_failed_job_raises_its_message(client, name):
    params = {"solver": "gradient_descent", "learning_rate": 50}

    with pytest.raises(JobFailed, match="diverged") as caught:
        client.train(customers(), name=name, target="spend", algorithm="linear", params=params)

    assert (caught.value.code, caught.value.job.status) == ("fit_failed", "failed")


def test_a_job_outlasts_a_timeout_and_can_be_cancelled(client, name):
    job = client.train(customers(), name=name, target="churn", wait=False)

    with pytest.raises(TimeoutError):
        client.wait(job, timeout_seconds=0)
    with pytest.raises(InvalidRequest, match="made no version"):
        client.version(job)
    assert client.cancel(job).status == client.job(job.id).status == "cancelled"
    with pytest.raises(JobFailed, match="was cancelled"):
        client.wait(job)


@pytest.mark.parametrize(
    "fields", [{"algoritm": "tree"}, {"params": {"tres": 5}}, {"seed": object()}]
)
def test_a_slip_in_a_request_costs_no_upload(client, wire, fields):
    with pytest.raises(InvalidRequest):
        client.train(customers(), name="any", target="churn", **fields)

    assert wire.requests == []


def test_lists_go_on_past_a_page_and_show_no_secret(client):
    made = [client.create_key("paged", "predict") for _ in range(101)]

    assert [key.id for key in client.keys()[:101]] == [key.id for key in reversed(made)]
    assert made[0].key not in repr(made[0]) + str(made[0])
    for key in made:
        client.delete_key(key)
    assert {key.id for key in made}.isdisjoint(map(attrgetter("id"), client.keys()))


def test_the_typed_options_are_the_schemas_fields():
    def differences(typed, schema):
        return schema.model_fields.keys() ^ typed.__annotations__.keys()

    assert differences(options.Reading, ReadOptions) == set()
    assert differences(options.Scoring, ScoreOptions) == set()
    assert differences(options.TrainFields, TrainRequest) == {"name", "target", "dataset", "rows"}
    assert differences(options.VersionFields, RetrainRequest) == {"version", "dataset", "rows"}
    assert PredictOptions.model_fields.keys() - options.PredictFields.__annotations__ == {
        "keep_all"
    }
