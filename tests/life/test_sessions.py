"""The tokens and one-time links that stand for a key."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from sqlalchemy import update

from fitserve.backup import contents
from fitserve.registry.records import SessionRecord, now
from fitserve.registry.revision import begin_change
from fitserve.serving.callers import Callers
from tests.support.data import customers
from tests.support.server import as_bytes, refusal, succeeded, wait_until


def call(server, secret, method="GET", path="/jobs"):
    return server.http.request(method, path, headers={"Authorization": f"Bearer {secret}"})


def link_code(client):
    return succeeded(client.post("/session/link"))["path"].rpartition("/")[2]


def test_a_link_opens_one_session_and_nothing_else(server, churn):
    with server.with_key("read", models=[churn.name]) as client:
        code = link_code(client)
    for method, path in (("GET", "/jobs"), ("POST", f"/predict/{churn.name}")):
        refusal(call(server, code, method, path), 401)

    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: call(server, code, "POST", "/session"), range(6)))

    (opened,) = (answer.json() for answer in answers if answer.status_code != 401)
    assert (opened["scope"], opened["models"]) == ("read", [churn.name])
    assert call(server, opened["token"]).status_code == 200
    refusal(call(server, opened["token"], path="/keys"), 403)
    for path in ("/session", "/session/link"):
        assert "outlast" in refusal(call(server, opened["token"], "POST", path), 403)


def test_sessions_and_links_expire(server):
    with server.with_key("read") as client:
        token, code = succeeded(client.post("/session"))["token"], link_code(client)
        assert call(server, token).status_code == 200

        with contents.opened(server.as_settings()) as (database, _), database.writing() as session:
            begin_change(session)
            own = update(SessionRecord).filter_by(key=client.key_id)
            session.execute(own.values(expires_at=now() + timedelta(seconds=0.6)))

        wait_until(lambda: call(server, token).status_code == 401)
        refusal(call(server, code, "POST", "/session"), 401)


def test_a_key_has_only_so_many_sessions(server):
    with server.with_key("read") as client:
        tokens = [succeeded(client.post("/session"))["token"] for _ in range(51)]

    assert [call(server, token).status_code for token in tokens[:2]] == [401, 200]


def test_another_admin_key_ends_every_session(server):
    token, settings = server.post("/session")["token"].encode(), server.as_settings()
    with contents.opened(settings) as (database, _):
        same = Callers(database, settings)
        other = Callers(database, type(settings)(api_key="another"))
        for callers in (same, other):
            callers.refresh()

    assert (same.find(token).id, other.find(token)) == ("admin", None)


def test_a_limited_key_never_sees_the_name_that_another_gave_a_file(server):
    table = customers(30, seed=9)
    dataset = server.upload(table, filename="merger.csv")["id"]

    with server.with_key("train", models=["x"]) as client, server.with_key("read") as reader:
        again = succeeded(client.post("/datasets", content=as_bytes(table)))
        assert (again["id"], again["filename"]) == (dataset, None)
        assert succeeded(reader.get(f"/datasets/{dataset}"))["filename"] == "merger.csv"
        client.post("/datasets", files={"file": ("own.csv", as_bytes(table))})
        assert succeeded(client.get("/datasets"))["items"][0]["filename"] == "own.csv"
    assert server.get(f"/datasets/{dataset}")["filename"] == "merger.csv"
