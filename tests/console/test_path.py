"""A newcomer's whole way through the console, on a new service. Each test goes on from the last."""

import json
import re
import subprocess

import polars as pl
import pytest
from playwright.sync_api import expect

from fitserve import Client
from tests.support.browser import choose_file, follow, open_page, press
from tests.support.data import FEATURES, customers
from tests.support.server import KEY, Server, as_bytes

COLUMNS = ["customer_id", *FEATURES, "spend", "churn"]
LATER = customers(400, seed=1).select(COLUMNS)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("console")) as running:
        yield running
        assert KEY not in running.output
        assert "fs_" not in running.output
        assert '"event": "fault"' not in running.output


@pytest.fixture(scope="module")
def page(browser, server):
    with open_page(browser, server, permissions=["clipboard-read", "clipboard-write"]) as page:
        yield page


def expect_matrix(page, server):
    """Check the matrix against the API's at the threshold on the page, and return that."""
    threshold = float(page.get_by_label("Threshold", exact=True).input_value())
    counts = server.get("/metrics/churn", threshold=threshold)["confusion_matrix"]["counts"]
    expect(page.locator(".matrix .figure")).to_have_text([f"{n:,}" for row in counts for n in row])
    return threshold


def test_the_client_makes_a_link_that_signs_in(page, server):
    with Client(server.url, KEY) as client:
        page.goto(client.console_link())

    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def test_the_printed_link_signs_in_once(page, server, browser):
    link = server.wait_for(r"Console: (\S+)")[1]

    page.goto(link)

    expect(page.get_by_role("heading", name="Train your first model")).to_be_visible()
    assert page.url == f"{server.url}/#/"
    with open_page(browser, server) as other:
        other.goto(link)
        expect(other.get_by_role("alert")).to_contain_text("has been used")


def test_a_dropped_file_is_profiled_and_trained_on(page, server):
    transfer = page.evaluate_handle(
        """(text) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([text], "customers.csv"));
            return transfer;
        }""",
        customers().select(COLUMNS).write_csv(),
    )
    page.locator(".drop").dispatch_event("drop", {"dataTransfer": transfer})

    expect(page.get_by_role("heading", name="customers.csv")).to_be_visible()
    expect(page.get_by_role("row", name="Use age")).to_contain_text("18 to 79")
    expect(page.get_by_label("Use customer_id")).not_to_be_checked()
    page.get_by_label("Use spend").uncheck()
    page.get_by_label("What should it predict?").select_option("churn")
    page.get_by_text("Exposure, weights and more").click()
    page.get_by_label("Parameters").fill('{"time_limit": 4}')
    press(page, "Train")

    expect(page.get_by_role("heading", name="Leaderboard so far")).to_be_visible()
    expect(page.get_by_role("heading", name="Version 1 is live")).to_be_visible()
    expect(page.get_by_role("columnheader", name="Share of the model")).to_be_visible()
    assert [one["name"] for one in server.get("/models/churn/versions/1")["features"]] == FEATURES


def test_the_report_has_the_figures_and_the_plots(page, server):
    follow(page, "Read the report")

    accuracy = server.get("/metrics/churn")["accuracy"]
    expect(page.locator(".verdict")).to_contain_text(f"right class {accuracy:.1%} of the time")
    page.get_by_role("heading", name="Feature importance").scroll_into_view_if_needed()
    plot = page.get_by_role("img", name="Feature importance")
    assert plot.evaluate("async (image) => (await image.decode(), image.naturalWidth)") > 0
    with page.expect_download() as saved:
        press(page, "Model card")
    assert "churn" in saved.value.path().read_text()


def test_the_threshold_follows_the_mouse_the_keys_and_the_costs(page, server):
    assert expect_matrix(page, server) == 0.5

    page.locator(".roc .handle").hover()
    box = page.locator(".roc").bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 20, steps=4)
    page.mouse.up()
    dragged = expect_matrix(page, server)
    page.get_by_role("slider").press("ArrowRight")
    assert dragged < expect_matrix(page, server) < 0.3

    page.get_by_text("Choose it by what errors cost").click()
    press(page, "Find the cheapest")
    costs = json.dumps({"false_positive": 1, "false_negative": 5})
    cheapest = server.get("/metrics/churn", costs=costs)["threshold"]
    expect(page.get_by_label("Threshold", exact=True)).to_have_value(str(cheapest))
    press(page, "Use this threshold")
    press(page, "Confirm")

    expect(page.locator(".toast")).to_contain_text("with the threshold")
    assert server.post("/predict/churn", {"rows": LATER.to_dicts()[:1]})["threshold"] == cheapest


def test_a_row_is_predicted_and_explained_and_its_curl_line_works(page, server):
    row = {"income": 71_000, "age": None, "region": "south"}
    follow(page, "Try it")
    page.get_by_label("region").select_option(label="south")
    page.get_by_label("age").fill("")
    page.get_by_label("income").fill("71000")
    press(page, "Predict")

    expected = server.post("/predict/churn", {"rows": [row]})
    expect(page.locator(".bars")).to_contain_text(f"Yes{expected['probabilities'][0][1]:.1%}")
    expect(page.get_by_role("row", name="income 71000")).to_contain_text("+")
    press(page, "Make a key for this line")
    expect(page.locator("pre")).to_contain_text("Bearer fs_")
    press(page, "Copy the curl line")
    line = page.evaluate("navigator.clipboard.readText()")
    answer = subprocess.run(["bash", "-c", line], capture_output=True, check=True).stdout
    assert json.loads(answer) == expected


def test_a_file_is_scored_and_downloaded(page, server):
    follow(page, "Score a file")
    expect(page.get_by_text("A table to predict for")).to_be_visible()
    choose_file(page, "later.csv", as_bytes(LATER))
    with page.expect_download() as saved:
        press(page, "Download CSV")

    scored = pl.read_csv(saved.value.path())
    expected = server.post("/predict/churn", {"rows": LATER.to_dicts()})
    assert saved.value.suggested_filename == "later-scored.csv"
    assert scored["customer_id"].equals(LATER["customer_id"])
    assert scored["prediction"].to_list() == expected["predictions"]


def test_versions_are_compared_promoted_and_rolled_back(page, server):
    server.train(customers(), name="churn", target="churn", algorithm="logistic", features=["age"])
    before = server.get("/models/churn")["thresholds"]
    follow(page, "Versions")
    expect(page.get_by_label("Compare version 2")).to_be_checked()

    choose_file(page, "later.csv", as_bytes(LATER))
    expect(page.get_by_role("row", name=re.compile("^AUC"))).to_contain_text("worse")

    press(page, "Make version 2 live")
    press(page, "Confirm")
    expect(page.get_by_role("dialog")).to_contain_text("lacks the features")
    press(page, "They are ready: go on")
    expect(page.locator(".toast")).to_contain_text("Version 2 is live")
    assert server.get("/models/churn")["aliases"] == {"live": 2}

    expect(page.get_by_role("button", name="Make version 1 live")).to_be_visible()
    press(page, "Roll back")
    page.get_by_role("dialog").get_by_role("button", name="Roll back").click()
    press(page, "They are ready: go on")
    expect(page.get_by_role("cell", name="rolled back from v2 to v1")).to_be_visible()
    assert server.get("/models/churn")["thresholds"] == before

    follow(page, "v2")
    expect(page.get_by_role("row", name=re.compile("^age "))).to_contain_text(
        "higher for each unit"
    )


def test_accuracy_in_use_and_drift_are_shown(page, server):
    page.goto("/#/models/churn/live")
    expect(page.get_by_text("No outcomes yet")).to_be_visible()
    moved = customers(1000, seed=2).with_columns(pl.col("income") + 30_000)
    ids = moved["customer_id"].to_list()
    server.post("/predict/churn", {"rows": moved.to_dicts(), "ids": ids})
    server.post("/metrics/churn/outcomes", {"ids": ids, "actual": moved["churn"].to_list()})

    page.reload()

    accuracy = server.get("/metrics/churn/live")["accuracy"]
    expect(page.locator(".tile", has_text="Accuracy")).to_contain_text(f"{accuracy:.1%}")
    expect(page.locator(".verdict")).to_contain_text("1 feature moved: income.")


def test_a_key_is_made_and_revoked(page, server):
    follow(page, "Keys")
    page.get_by_label("Who it is for").fill("shop")
    page.get_by_label("Models").fill("churn")
    press(page, "Make the key")
    headers = {"Authorization": f"Bearer {page.locator('dialog pre').inner_text()}"}
    press(page, "Close")
    assert server.http.get("/predict/churn/example", headers=headers).status_code == 200

    press(page, "Revoke shop")
    press(page, "Revoke")

    expect(page.get_by_role("cell", name="shop", exact=True)).to_have_count(0)
    assert server.http.get("/predict/churn/example", headers=headers).status_code == 401


def test_signing_out_ends_the_session(page, server):
    token = json.loads(page.evaluate("localStorage.getItem('fitserve.session')"))["token"]

    press(page, "Sign out")

    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert server.http.get("/jobs", headers={"Authorization": f"Bearer {token}"}).status_code == 401
