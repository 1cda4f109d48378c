"""The console with awkward text, awkward files, failures, lesser keys and a small screen."""

import json
import subprocess

import httpx
import polars as pl
import pytest
from playwright.sync_api import expect

from fitserve.schemas.algorithms import CHOICES
from tests.support.browser import choose_file, follow, open_page, press, sign_in
from tests.support.data import FEATURES, customers
from tests.support.server import KEY, as_bytes

MARKUP = '<img src=x onerror="document.title=1">'
LEVEL = "<b>it's</b> $(echo a) " + "long" * 30


@pytest.fixture
def page(browser, server):
    with open_page(browser, server) as page:
        yield page


def test_the_files_are_public_and_have_a_strict_policy(server):
    with httpx.Client(base_url=server.url, trust_env=False) as client:
        for path in ("/", "/console/main.js"):
            policy = client.get(path).raise_for_status().headers["content-security-policy"]
            assert "default-src 'none'" in policy
            assert "unsafe" not in policy
        assert client.get("/console/%2e%2e/__init__.py").status_code == 404


def test_markup_stays_text_and_nothing_overflows_a_phone(browser, server):
    table = customers().select(*FEATURES, "churn")
    table = table.with_columns(
        table["region"].replace("north", LEVEL), table["churn"].replace("Yes", f"Yes{MARKUP}")
    ).rename({"region": MARKUP, "age": "__proto__", "churn": f"{MARKUP}?"})
    server.upload(table, filename=MARKUP)
    version = server.train(table, target=f"{MARKUP}?", algorithm="logistic", description=MARKUP)
    version.predict(table)
    model, phone = f"models/{version.name}", {"width": 360, "height": 700}
    endings = {
        f"datasets/{version.job['dataset']}": "td > .clip",
        f"jobs/{version.job['id']}": ".verdict",
        model: ".facts",
        f"{model}/live": ".paired",
        f"{model}/try": ".diverging",
    }

    with open_page(browser, server, viewport=phone, color_scheme="dark") as page:
        sign_in(page)
        for path, ending in endings.items():
            page.goto(f"/#/{path}")
            page.locator(ending).first.wait_for()
            expect(page.locator("main")).to_contain_text(MARKUP)
            expect(page.locator("main :is(b, img:not([src^=blob]))")).to_have_count(0)
            assert page.evaluate("document.documentElement.scrollWidth") <= phone["width"], path
        line = page.locator("pre").inner_text()
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(14, 17, 22)"

    script = f"FITSERVE_API_KEY={KEY}; {line}"
    answer = json.loads(subprocess.run(["bash", "-c", script], capture_output=True).stdout)
    row = server.get(f"/predict/{version.name}/example")["rows"][0]
    assert row[MARKUP] == LEVEL
    assert answer == version.predict([row])


def test_an_unclear_file_raises_a_question(page):
    sign_in(page, path="datasets")

    choose_file(page, "saved.csv", "city;size\nMálaga;1\nKöln;2\n".encode("cp1252"))
    page.get_by_label("Text encoding").select_option("cp1252")
    press(page, "Read it again")

    expect(page.get_by_role("cell", name="Málaga", exact=True)).to_be_visible()


def test_a_scored_file_is_scored_again_and_loses_no_column(page, spend):
    table = customers(20).select(*FEATURES, prediction=pl.int_range(20))
    sign_in(page, path=f"models/{spend.name}")
    follow(page, "Score a file")
    expect(page.get_by_text("A table to predict for")).to_be_visible()

    choose_file(page, "scored.csv", as_bytes(table))
    with page.expect_download() as saved:
        press(page, "Download CSV")

    expect(page.locator("main")).to_contain_text("kept as 'input_prediction'")
    scored = pl.read_csv(saved.value.path())
    assert scored.columns == [*FEATURES, "input_prediction", "prediction"]
    assert scored["input_prediction"].to_list() == list(range(20))
    assert scored["prediction"].to_list() == pytest.approx(spend.predict(table)["predictions"])


def test_the_form_offers_every_algorithm(page):
    sign_in(page, path="datasets")
    choose_file(page, "table.csv", as_bytes(customers(100)))

    options = page.get_by_label("Algorithm").locator("option")

    expect(options).to_have_text([one.title for one in CHOICES.values()])
    page.get_by_label("What should it predict?").select_option("spend")
    offered = options.evaluate_all("(all) => all.filter((one) => !one.hidden).map((o) => o.value)")
    assert set(CHOICES) - set(offered) >= {"logistic", "ordinal"}
    assert set(offered) >= {"auto", "linear", "glm", "boosting"}


def test_a_refusal_and_a_failed_job_say_why_and_keep_the_form(page, name):
    sign_in(page, path="datasets")
    choose_file(page, "table.csv", as_bytes(customers(100).select(*FEATURES, "spend")))
    page.get_by_label("What should it predict?").select_option("spend")
    page.get_by_label("Name of the model").fill(name)
    page.get_by_label("Algorithm").select_option("linear")
    page.get_by_text("Exposure, weights and more").click()
    page.get_by_label("Parameters").fill('{"solvr": "gradient_descent"}')
    press(page, "Train")
    expect(page.get_by_role("alert")).to_contain_text("'solver'")

    page.get_by_label("Parameters").fill('{"solver": "gradient_descent", "learning_rate": 1000}')
    press(page, "Train")
    expect(page.get_by_role("alert")).to_contain_text("diverged")
    follow(page, "Back to the table")

    expect(page.get_by_label("Name of the model")).to_have_value(name)
    expect(page.get_by_label("Algorithm")).to_have_value("linear")


def test_the_keyboard_alone_signs_in_and_predicts(page, spend, server):
    def tab_to(control):
        control.wait_for()
        for _ in range(30):
            if control.evaluate("(control) => control === document.activeElement"):
                return
            page.keyboard.press("Tab")
        pytest.fail("the control cannot be reached")

    page.goto(f"/#/models/{spend.name}/versions")
    expect(page.get_by_label("Key")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_contain_text("wrong")
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type(f"{KEY}\n")
    tab_to(page.get_by_role("link", name="Try it"))
    page.keyboard.press("Enter")
    tab_to(page.get_by_label("income"))
    page.keyboard.type("90000\n")

    row = server.get(f"/predict/{spend.name}/example")["rows"][0] | {"income": 90_000}
    expect(page.locator(".prediction")).to_have_text(
        f"{spend.predict([row])['predictions'][0]:,.0f}"
    )
    assert KEY not in page.evaluate(
        "JSON.stringify([localStorage, sessionStorage, document.cookie])"
    )


def test_a_reading_key_gets_only_what_it_may_use_until_it_is_revoked(page, server, churn, spend):
    key = server.post("/keys", {"name": "reviewer", "scope": "read", "models": [churn.name]})
    sign_in(page, key["key"], f"models/{churn.name}/versions")

    expect(page.get_by_role("heading", name="History")).to_be_visible()
    expect(page.locator("main button")).to_have_text(["Model card"])
    expect(page.get_by_role("link", name="Keys")).to_have_count(0)
    page.goto(f"/#/models/{spend.name}")
    expect(page.get_by_role("heading", name="Not for this key")).to_be_visible()

    server.http.delete(f"/keys/{key['id']}")
    follow(page, "Jobs")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
