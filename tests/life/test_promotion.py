"""Aliases, rollback, splits and deletion."""

from collections import Counter

import polars as pl
import pytest

from fitserve.errors import Conflict
from fitserve.registry import aliases
from fitserve.registry.database import Database
from fitserve.schemas.keys import ADMIN
from fitserve.settings import Settings
from tests.support.data import FEATURES, customers
from tests.support.server import UNVALIDATED, refusal

ROWS = {"rows": customers(1).to_dicts()}


def train(server, name, table=None, **fields):
    usual = {"target": "churn", "algorithm": "tree", "features": FEATURES}
    table = customers(100) if table is None else table
    return server.train(table, name=name, **usual | {"validation": UNVALIDATED} | fields)


def answering(server, reference, **params):
    return server.post(f"/predict/{reference}", ROWS, **params)["version"]


def test_rollback_steps_back_through_the_history_and_never_forward(server, name):
    for _ in range(4):
        train(server, name)
    for move in ({"version": 2, "threshold": 0.2}, {"version": 3}, {"version": 4}, {"version": 4}):
        server.put(f"/models/{name}/aliases/live", move)
    assert server.http.delete(f"/models/{name}/versions/3").status_code == 204

    assert server.post(f"/models/{name}/rollback")["version"] == 2
    assert server.post(f"/predict/{name}", ROWS)["threshold"] == 0.2
    assert server.post(f"/models/{name}/rollback")["previous"] == 2
    assert answering(server, name) == 1
    assert "no earlier version" in refusal(server.http.post(f"/models/{name}/rollback"), 409)

    server.put(f"/models/{name}/aliases/live", {"version": 4})
    assert server.post(f"/models/{name}/rollback")["version"] == 1
    history = server.get(f"/models/{name}/history")["items"]
    assert [(move["kind"], move["previous"], move["version"]) for move in history[:3]] == [
        ("rollback", 4, 1),
        ("move", 1, 4),
        ("rollback", 2, 1),
    ]
    assert history[0]["actor"] == "admin key"
    assert history[-1]["actor"].startswith("job ")


@pytest.mark.one_backend
def test_a_rollback_that_another_overtakes_is_refused(server, name):
    for _ in range(3):
        train(server, name, promote=True)
    database = Database(Settings(data_dir=server.folder / "fitserve-data"))
    with database.reading() as session:
        late = aliases.find_rollback(session, name)

    server.post(f"/models/{name}/rollback")
    with pytest.raises(Conflict, match="moved while"), database.writing() as session:
        aliases.roll_back(session, late, ADMIN, force=False)

    database.engine.dispose()
    assert server.get(f"/models/{name}")["aliases"] == {"live": 2}


def test_an_alias_has_its_threshold_in_every_way_of_asking(server, name):
    version = train(server, name, algorithm="logistic", validation={})
    server.put(f"/models/{name}/aliases/wary", {"version": 1, "threshold": 0.001})
    rows = customers(20_000, seed=1).select(FEATURES)
    expected = version.predict(rows, threshold=0.001)["predictions"]
    assert expected != version.predict(rows)["predictions"]

    for count in (1, 3000, 20_000):
        answer = server.post(f"/predict/{name}@wary", {"rows": rows.head(count).to_dicts()})
        assert (answer["threshold"], answer["predictions"]) == (0.001, expected[:count])
    assert server.post(f"/predict/{name}@wary", ROWS, threshold=0.9)["threshold"] == 0.9
    job = server.post(
        f"/predict/{name}@wary/batch", {"dataset": server.upload(rows)["id"]}, wait=100
    )
    scored = pl.read_csv(server.http.get(f"/datasets/{job['result']}/download").content)
    assert scored["prediction"].to_list() == expected
    assert server.get(f"/metrics/{name}@wary")["threshold"] == 0.001
    assert server.post(f"/metrics/{name}@wary", ROWS)["threshold"] == 0.001
    assert server.get(f"/metrics/{name}")["threshold"] == 0.5

    assert server.http.delete(f"/models/{name}/aliases/wary").status_code == 204
    assert server.get(f"/models/{name}/history")["items"][0]["kind"] == "deletion"


CLAIMS = {"target": "claims", "task": "regression"}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ({}, {"features": [*FEATURES, "years"]}, "new features 'years'"),
        ({}, {"features": FEATURES[:2]}, "lacks the features 'region'"),
        ({}, {"features": FEATURES[::-1], "keep_order": True}, "another order"),
        ({}, {"types": {"age": "category"}}, "type of 'age' is category"),
        ({}, {"classes": ["Yes", "No"]}, "positive class is 'No'"),
        ({}, {"target": "tier"}, "classes are 'high', 'low', 'mid'"),
        (CLAIMS, CLAIMS | {"exposure": "years"}, "exposure is 'years', not none"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_what_callers_would_notice_needs_force(server, name, old, new, cause):
    train(server, name, **old)
    job = train(server, name, **new, promote=True).job
    assert not job["promoted"]
    assert cause in job["promotion_reason"]
    assert cause in job["warnings"][0]

    move = server.http.put(f"/models/{name}/aliases/live", json={"version": 2})
    split = server.http.put(f"/models/{name}/traffic", json={"split": {"1": 0.5, "2": 0.5}})
    assert cause in refusal(move, 409)
    assert cause in refusal(split, 409)
    assert answering(server, name) == 1

    server.put(f"/models/{name}/aliases/live", {"version": 2, "force": True})
    assert answering(server, name) == 2
    assert "force" in refusal(server.http.post(f"/models/{name}/rollback"), 409)
    assert server.post(f"/models/{name}/rollback", force=True)["version"] == 1


def test_a_split_shares_requests_out_and_keeps_a_key_with_one_version(server, name):
    versions = {1: train(server, name), 2: train(server, name, algorithm="logistic")}
    expected = {number: one.predict(ROWS["rows"]) for number, one in versions.items()}
    server.put(f"/models/{name}/traffic", {"split": {"1": 0.8, "2": 0.2}})

    answers = [server.post(f"/predict/{name}", ROWS) for _ in range(500)]
    assert all(answer == expected[answer["version"]] for answer in answers)
    # These bounds are six standard deviations out.
    assert 46 < Counter(answer["version"] for answer in answers)[2] < 154
    assert {answering(server, f"{name}@live") for _ in range(50)} == {1}

    def by_header(key):
        response = server.http.post(f"/predict/{name}", json=ROWS, headers={"Routing-Key": key})
        return response.json()["version"]

    keys = [f"user {number}" for number in range(200)]
    before = [answering(server, name, routing_key=key) for key in keys]
    assert list(map(by_header, keys)) == before
    server.put(f"/models/{name}/traffic", {"split": {"2": 0.5, "1": 0.5}})
    moves = Counter(zip(before, map(by_header, keys), strict=True))
    assert moves.keys() == {(1, 1), (1, 2), (2, 2)}


def test_traffic_is_checked_guards_its_versions_and_ends_with_a_move(server, name):
    for _ in range(3):
        train(server, name)
    path = f"/models/{name}/traffic"
    assert "add up to 0.9" in refusal(server.http.put(path, json={"split": {"1": 0.5, "2": 0.4}}))
    assert "no version 9" in refusal(server.http.put(path, json={"shadow": [9]}), 404)
    assert "none to shadow" in refusal(server.http.put(path, json={"shadow": [1]}))

    server.put(path, {"split": {"1": 0, "2": 1}, "shadow": [3]})
    assert answering(server, name) == 2
    for number in (2, 3):
        assert "traffic" in refusal(server.http.delete(f"/models/{name}/versions/{number}"), 409)

    server.put(f"/models/{name}/aliases/live", {"version": 1})
    assert server.get(f"/models/{name}")["traffic"] == {"split": {}, "shadow": [3]}
    assert answering(server, name) == 1
    assert server.http.delete(path).status_code == 204
    assert server.get(path) == {"split": {}, "shadow": []}


def test_deleting_frees_the_files_at_once_but_none_that_is_shared(server, name):
    stored = server.stored
    before, table = stored(), customers(100, seed=77)
    first, twin = train(server, name, table), train(server, f"{name[-50:]}-twin", table)
    shared = stored()
    train(server, name, table, algorithm="logistic")
    assert stored() > shared

    server.http.delete(f"/models/{name}/versions/2")
    assert stored() == shared
    server.http.delete(f"/models/{name}")
    assert stored() == shared
    server.http.delete(f"/datasets/{first.details['dataset']}")
    assert len(stored() - before) == 2
    assert twin.assess(customers(20))["rows"] == 20
    others = stored() - shared
    server.http.delete(f"/models/{twin.name}")
    assert stored() == before | others
