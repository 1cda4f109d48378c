"""A call that takes several requests behaves as one."""

import httpx
import numpy as np
import polars as pl
import pytest

from fitserve import Client
from fitserve.client import FitserveWarning
from fitserve.errors import Forbidden, InvalidRequest, InvalidRows, TooLarge
from tests.support.data import FEATURES, customers

MANY = customers(10_000, seed=4).select("customer_id", *FEATURES, "churn")


def with_values(column, values):
    changed = MANY[column].clone().scatter(list(values), list(values.values()))
    return MANY.with_columns(changed)


def refuse_over(wire, size):
    """Act as a proxy that has a limit on the bodies of predictions."""

    def meddle(request):
        is_large = int(request.headers.get("content-length", 0)) > size
        if is_large and request.url.path.startswith("/predict"):
            return httpx.Response(413, text="<html>")
        return None

    wire.meddle = meddle


def test_warnings_are_those_of_one_request(client, wire, churn):
    rows = with_values("region", {5: "Row 3 o'mars", 9000: "venus", 9001: "venus"})
    rows[9500, "income"] = 1e9
    expected = churn.predict(rows)

    with pytest.warns(FitserveWarning) as caught:
        answer = client.predict(churn.name, rows)

    assert len(wire.requests) == 2
    assert sorted(str(one.message) for one in caught) == sorted(expected["warnings"])
    assert answer["prediction"].to_list() == expected["predictions"]


def test_errors_name_the_callers_rows(client, churn):
    unseen = with_values("region", {9000: "Row 3, column"})
    unreadable = MANY.cast({"age": pl.String})
    unreadable[9100, "age"] = "old"

    with pytest.raises(InvalidRows, match=r"^Row 9001, column 'region': 'Row 3, column' is"):
        client.predict(churn.name, unseen, strict=True)
    with pytest.raises(InvalidRows, match=r"^Row 9101, column 'age': 'old' is not a number"):
        client.predict(churn.name, unreadable)
    with pytest.raises(InvalidRequest, match=r"^Row 9201 of `ids` is ''"):
        client.predict(
            churn.name,
            MANY.drop("age").with_columns(age=40),
            ids=with_values("customer_id", {9200: ""})["customer_id"],
        )


@pytest.mark.parametrize(("version", "threshold"), [(2, None), (1, 0.9)])
def test_one_version_and_threshold_answer_though_live_moves(
    client, wire, server, pair, version, threshold
):
    client.promote(f"{pair}@1", threshold=0.2)
    expected = client.predict(f"{pair}@1", MANY, threshold=0.2)
    wire.requests.clear()

    def move(request):
        if len(wire.requests) == 2:
            server.put(f"/models/{pair}/aliases/live", {"version": version, "threshold": threshold})

    wire.meddle = move

    assert client.predict(pair, MANY).equals(expected)
    assert not client.predict(pair, MANY).equals(expected)


def test_under_a_split_one_version_answers_and_the_other_shadows_every_row(client, wire, pair):
    client.set_traffic(pair, split={1: 0.5, 2: 0.5}, shadow=[1, 2])
    refuse_over(wire, 100_000)

    answer = client.predict(pair, MANY, id_column="customer_id", add_version=True)

    assert len(wire.sent_to(pair)) > 5
    (version,) = set(answer["fitserve_model"])
    assert answer.drop("fitserve_model").equals(client.predict(version, MANY))
    assert client.outcomes(pair, MANY["customer_id"], MANY["churn"].to_numpy()) == MANY.height
    live = client.live(version)
    assert {one.rows for one in live.versions} == {MANY.height}
    assert live.accuracy == pytest.approx((answer["prediction"] == MANY["churn"]).mean())


def test_a_row_that_is_too_large_alone_is_an_error(client, wire, churn):
    refuse_over(wire, 10)

    with pytest.raises(TooLarge, match="proxy"):
        client.predict(churn.name, MANY)


def test_outcomes_name_the_callers_rows(client, churn, monkeypatch):
    monkeypatch.setattr("fitserve.client.metrics._OUTCOMES_AT_ONCE", 2)

    with pytest.raises(InvalidRows, match=r"^Row 3 of `actual` is 'Perhaps'"):
        client.outcomes(churn.name, np.arange(3.0), ["Yes", "No", "Perhaps"])
    with pytest.raises(InvalidRows, match=r"^Row 2 of `actual` has no value"):
        client.outcomes(churn.name, [1, 2], ["Yes", np.nan])


def test_a_file_past_the_limit_gets_the_same_answer_from_a_batch_job(client, wire, server, churn):
    content = MANY.head(300).write_csv(separator=";", decimal_comma=True).encode()
    options = {"keep": ["customer_id"], "interval": 0.9, "read": {"decimal": ","}}
    direct = client.predict(churn.name, content, **options)
    refuse_over(wire, 1000)

    with pytest.warns(FitserveWarning, match="needed a batch job"):
        assert client.predict(churn.name, content, **options).equals(direct)
    with pytest.raises(TooLarge, match="keeps no ids"):
        client.predict(churn.name, content, id_column="customer_id")


def test_a_key_that_only_predicts_is_told_why_a_large_file_needs_more(client, churn, monkeypatch):
    with Client(client.url, client.create_key("shop", "predict").key) as shop:
        assert shop.predict(churn.name, MANY.select(FEATURES).rows()[:2])
        monkeypatch.setattr("fitserve.client.predicting._MOST_BODY_BYTES", 10)

        with pytest.raises(Forbidden, match=r"needs a batch job.*scope `train`"):
            shop.predict(churn.name, MANY.head(5).write_csv().encode())
