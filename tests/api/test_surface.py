"""The key, the schema and its examples, over every route."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import open_page
from tests.support.server import KEY, Server, refusal

OPEN = ["/health", "/ready", "/v2/health/live", "/v2/health/ready"]
OPEN += ["/mlflow/x/ping", "/mlflow/x/health"]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("example"), "--example") as server:
        server.wait_for("Try the example")
        yield server


def operations(server):
    for path, methods in server.get("/openapi.json")["paths"].items():
        for method, operation in methods.items():
            yield method.upper(), path, operation


@pytest.mark.parametrize(
    "authorization", [None, "Bearer wrong", "Bearer", KEY, f"Basic {KEY}", f"Bearer {KEY}x"]
)
def test_every_route_but_the_health_checks_needs_the_key(server, authorization):
    headers = {"Authorization": authorization} if authorization else {}
    routes = [(method, re.sub(r"{\w+}", "x", path)) for method, path, _ in operations(server)]
    routes += [("GET", "/unknown"), ("POST", "/health")]

    with httpx.Client(base_url=server.url, headers=headers, trust_env=False) as client:
        for method, path in routes:
            response = client.request(method, path)
            if method == "GET" and path in OPEN:
                assert response.status_code == 200
            else:
                assert response.status_code == 401, path
                assert "Authorization: Bearer" in response.json()["detail"]
                assert response.headers["www-authenticate"] == "Bearer"


def test_what_is_not_a_route_is_a_problem_too(server):
    assert "/docs" in refusal(server.http.get("/unknown"), 404)
    assert "PUT" in refusal(server.http.put("/predict/x"), 405)
    assert "`wait`" in refusal(server.http.get("/jobs/x?wait=-1"))
    broken = server.http.post(
        "/datasets", content="x", headers={"Content-Type": "multipart/form-data; boundary=b"}
    )
    assert "form" in refusal(broken, 400)


def test_every_route_has_a_summary_and_typed_answers(server):
    text = server.http.get("/openapi.json").text
    schemas = server.get("/openapi.json")["components"]["schemas"]

    assert set(re.findall(r'"#/components/schemas/([^"]+)"', text)) <= schemas.keys()
    for method, path, operation in operations(server):
        assert operation["summary"] != operation["operationId"].replace("_", " ").title()
        for status, response in operation["responses"].items():
            typed = [content["schema"] for content in response.get("content", {}).values()]
            assert status == "204" or (typed and all(typed)), (method, path)


def test_the_docs_page_works_in_a_browser_without_another_host(example, browser):
    with open_page(browser, example) as page:
        page.goto("/docs")
        page.get_by_role("button", name="Authorize").first.click()
        page.locator(".auth-container input").fill(KEY)
        page.locator(".auth-btn-wrapper .authorize").click()
        page.locator(".btn-done").click()
        page.get_by_text("Predict from raw rows").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()

        expect(page.locator(".live-responses-table")).to_contain_text('"predictions"')


def test_every_example_works(example):
    def shown(part):
        return next(iter(part["examples"].values()))["value"]

    # In the page's order, but with the deletions last, as a reader would have them.
    for method, path, operation in sorted(
        operations(example), key=lambda one: (one[0] == "DELETE") / len(one[1])
    ):
        given = {
            one["name"]: shown(one)
            for one in operation.get("parameters", [])
            if one["in"] == "path"
        }
        bodies = operation.get("requestBody", {}).get("content", {})
        shown_bodies = {
            kind: shown(content) for kind, content in bodies.items() if "examples" in content
        }
        if path.endswith("/import"):
            exported = example.http.get("/models/iris/versions/1/export").content
            shown_bodies = {"application/octet-stream": exported}
        assert bool(shown_bodies) == bool(bodies), path
        for kind, body in shown_bodies.items() or [("application/json", None)]:
            content = {"json" if kind == "application/json" else "content": body}
            response = example.http.request(
                method, path.format(**given), headers={"Content-Type": kind}, **content
            )
            # These are for states that the example is not in: a running job, or a second move.
            expected = {"/jobs/{id}/cancel": 409, "/models/{name}/rollback": 409, "/keys/{id}": 404}
            assert response.is_success or response.status_code == expected.get(path), response.text
            if response.status_code == 202:
                assert example.get(response.headers["location"], wait=100)["status"] == "succeeded"
