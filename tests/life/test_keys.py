import re
import time

import pytest

from fitserve.api.access import SCOPE_OF
from tests.support.data import FEATURES, customers
from tests.support.server import UNVALIDATED, as_bytes, refusal, succeeded

SCOPES = ["predict", "read", "train", "admin"]
ROWS = {"rows": customers(1).to_dicts()}
QUICK = {"target": "spend", "algorithm": "linear", "features": FEATURES, "validation": UNVALIDATED}


def least_scope(method, path):
    """The manual's rule, written apart from the service's table."""
    if re.match(r"/(health|ready)$|/v2/health|/mlflow/.*/(ping|health)", path):
        return None
    if path.startswith("/session"):
        return "read"
    if path.endswith("/openapi.json"):
        return "predict"
    if path.startswith("/keys") or method == "DELETE" or path.endswith(("/rollback", "/traffic")):
        return "read" if (method, path[-8:]) == ("GET", "/traffic") else "admin"
    if path.startswith(("/predict", "/v2", "/mlflow")) and not path.endswith("/batch"):
        return "predict"
    is_report = path.startswith("/metrics") and not path.endswith("/outcomes")
    return "read" if method == "GET" or is_report else "train"


def routes(server):
    for path, methods in server.get("/openapi.json")["paths"].items():
        for method, operation in methods.items():
            yield method.upper(), path, operation


def fill(path, model):
    return re.sub(r"{\w+}", "x", re.sub(r"{(name|model)}", model, path))


@pytest.mark.parametrize("scope", SCOPES)
def test_every_route_holds_a_key_to_its_scope(server, scope):
    with server.with_key(scope) as client:
        for method, path, operation in routes(server):
            needed = least_scope(method, path)
            assert operation["security"] == ([{"key": [needed]}] if needed else []), path
            response = client.request(method, fill(path, "absent"))
            is_allowed = SCOPES.index(scope) >= SCOPES.index(needed or "predict")
            assert (response.status_code not in (401, 403)) == is_allowed, (method, path)
    assert SCOPE_OF.keys() <= {operation["operationId"] for _, _, operation in routes(server)}


def test_every_route_that_names_a_model_holds_a_key_to_its_models(server, churn):
    # A loaded version is answered on the connection's short way, which must refuse too.
    server.post(f"/predict/{churn.name}", ROWS)
    churn.predict(ROWS["rows"])
    with server.with_key("admin", models=["another"]) as client:
        for method, path, _ in routes(server):
            if least_scope(method, path) and re.search(r"{(name|model)}|^/keys", path):
                for model in (churn.name, churn.reference, "absent"):
                    response = client.request(method, fill(path, model), json=ROWS)
                    assert response.status_code == 403, (method, path)


def test_a_limited_key_sees_only_its_models_and_what_it_uploaded(server, churn, name):
    foreign, table = churn.details["dataset"], customers(80, seed=5)
    churn.predict(ROWS["rows"])
    with server.with_key("admin", models=[name]) as client:
        own = succeeded(client.post("/datasets", content=as_bytes(table)))["id"]
        request = QUICK | {"name": name, "dataset": own}
        job = succeeded(
            client.post("/models?wait=100", json=request, headers={"Idempotency-Key": "1"})
        )
        batch = succeeded(client.post(f"/predict/{name}/batch?wait=100", json={"dataset": own}))

        def listed(path, field):
            return [one[field] for one in succeeded(client.get(path))["items"]]

        assert listed("/models", "name") == [name]
        assert listed("/jobs", "id") == [batch["id"], job["id"]]
        assert listed(f"/jobs?model={churn.name}", "id") == []
        assert listed("/datasets", "id") == [batch["result"], own]
        assert churn.name not in client.get("/ops/metrics").text
        assert "limited" in refusal(
            client.post("/models", json=request | {"name": churn.name}), 403
        )
        for method, path, _ in routes(server):
            if "{id}" in path and not path.startswith("/keys"):
                other = foreign if path.startswith("/datasets") else churn.job["id"]
                refusal(client.request(method, path.replace("{id}", other)), 404)
        for path, body in (
            ("/models", request),
            (f"/models/{name}/retrain", {}),
            (f"/predict/{name}/batch", {}),
            (f"/metrics/{name}", {}),
            (f"/metrics/{name}/compare", {"versions": [1, 1]}),
        ):
            assert "no dataset" in refusal(client.post(path, json=body | {"dataset": foreign}), 404)
        borrowed = request | {"validation": {"dataset": foreign}}
        assert "no dataset" in refusal(client.post("/models", json=borrowed), 404)

        # Another key's equal upload and equal Idempotency-Key are its own.
        assert server.upload(table)["id"] == own
        again = server.http.post("/models?wait=100", json=request, headers={"Idempotency-Key": "1"})
        assert again.json()["id"] != job["id"]
        assert client.delete(f"/datasets/{own}").status_code == 204
        assert listed("/datasets", "id") == [batch["result"]]
        assert server.get(f"/datasets/{own}")["rows"] == 80


def test_only_admin_moves_an_alias_that_exists_by_any_way(server, name):
    request = QUICK | {"name": name, "dataset": server.upload(customers())["id"]}
    with server.with_key("train") as client:
        assert succeeded(client.post("/models?wait=100", json=request))["promoted"]
        succeeded(client.post("/models?wait=100", json=request))
        move = succeeded(client.put(f"/models/{name}/aliases/staging", json={"version": 2}))
        assert move["actor"] == f"key tester ({client.key_id})"

        for response in (
            client.put(f"/models/{name}/aliases/staging", json={"version": 1}),
            client.put(f"/models/{name}/aliases/live", json={"version": 2}),
            client.post("/models", json=request | {"promote": True}),
            client.post(
                f"/models/{name}/retrain",
                json=ROWS | {"dataset": request["dataset"], "rows": None, "promote": True},
            ),
        ):
            assert "`admin`" in refusal(response, 403)


@pytest.mark.one_backend
def test_a_key_is_shown_once_stored_as_a_hash_and_can_be_revoked(server, churn):
    with server.with_key("predict") as client:
        secret = client.headers["Authorization"].split()[1]
        for _ in range(2):
            succeeded(client.post(f"/predict/{churn.name}", json=ROWS))
        listing = server.http.get("/keys")
        assert client.key_id in listing.text
        files = (server.folder / "fitserve-data").glob("registry*")
        for content in (listing.content, server.output.encode(), *(f.read_bytes() for f in files)):
            assert secret.encode() not in content

        assert server.http.delete(f"/keys/{client.key_id}").status_code == 204

        assert "revoked" in refusal(client.post(f"/predict/{churn.name}", json=ROWS), 401)
    assert client.key_id not in server.http.get("/keys").text


def test_revoking_a_key_ends_its_stream_of_events(server):
    params = {"epochs": 100_000, "early_stopping": False}
    job = server.submit(
        customers(2000), wait=0, **QUICK | {"algorithm": "neural_net", "params": params}
    )
    path = job.headers["location"]
    with server.with_key("read") as client, client.stream("GET", f"{path}/events") as events:
        server.http.delete(f"/keys/{client.key_id}")
        assert events.read().startswith(b"data: ")
    assert server.post(f"{path}/cancel")["status"] == "cancelled"


def test_a_rate_limit_answers_429_and_charges_each_request_once(server, churn):
    path = f"/predict/{churn.name}"
    server.post(path, ROWS)
    with server.with_key("read", rate_limit=0.01) as client:
        # A request that fails on the short way is taken again the long way.
        assert client.post(path, json={"rows": [{}]}).status_code == 422
        for refused in (client.post(path, json=ROWS), client.get("/models")):
            assert "0.01 requests a second" in refusal(refused, 429)
            assert 1 < int(refused.headers["retry-after"]) <= 100
        assert client.post(f"/v2/models/{churn.name}/infer").json()["error"]
    with server.with_key("predict", rate_limit=20) as client:
        started = time.monotonic()
        answered = sum(client.post(path, json=ROWS).is_success for _ in range(200))
        assert 20 <= answered <= 21 + 20 * (time.monotonic() - started)
    assert server.post(path, ROWS)["version"] == 1
