import re
from base64 import b64decode
from html import unescape
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

from fitserve.card.formats import number
from tests.support.data import REGIONS, customers
from tests.support.server import UNVALIDATED, Version, refusal, succeeded

MARKUP = '"><script>`x`</script>{{1}}'


class Card:
    def __init__(self, version, client=None):
        self.response = (client or version.server.http).get(f"{version.path}/card.html")
        assert self.response.status_code == 200, self.response.text
        self.html = self.response.text
        self.text = _text_of(self.html)
        self.rows = [
            [_text_of(cell) for cell in re.findall(r"(?s)<td.*?</td>", row)]
            for row in re.findall(r"(?s)<tr.*?</tr>", self.html)
        ]
        self.plots = [
            (title, ElementTree.fromstring(b64decode(svg)))
            for svg, title in re.findall(r'base64,([^"]+)" alt="([^"]+)"', self.html)
        ]

    def rows_of(self, first):
        return [row[1:] for row in self.rows if row and row[0].startswith(first)]


def _text_of(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", "", html)).split())


def test_the_card_shows_what_the_version_and_its_report_hold(server, spend):
    card, report, table = Card(spend), spend.report, customers()

    low, high = report["confidence"]["r2"]
    figures = report["r2"], report["training"]["r2"]
    assert card.rows_of("R²") == [
        [f"{figures[0]:.4f}", f"{low:.4f} to {high:.4f}", "0", f"{figures[1]:.4f}"]
    ]
    assert report["validation"]["description"] in card.text
    assert card.rows_of("region=south")[0][0] == f"{spend.estimates['region=south']:,.0f}"
    assert ["category", " ".join(REGIONS), ""] in card.rows_of("region")
    assert ["number", "18 to 79", f"{table['age'].null_count() / 600:.1%}"] in card.rows_of("age")
    assert f"numpy{np.__version__}" in card.text
    listed = server.get(f"/metrics/{spend.name}/plots")["items"]
    assert [title for title, _ in card.plots] == [plot["title"] for plot in listed]


def test_the_card_holds_no_rows_though_the_plots_elsewhere_do(server, spend):
    def marks(svg):
        return len(svg.findall(".//{*}use"))

    card = Card(spend)

    for kind, title in (("residuals", "Residuals"), ("boundary", "Prediction map")):
        dotted = server.http.get(f"/metrics/{spend.name}/plots/{kind}.svg").content
        assert marks(dict(card.plots)[title]) < 50 < marks(ElementTree.fromstring(dotted))
    assert "C0-0" not in card.html


def test_a_limited_key_learns_nothing_of_a_dataset_that_is_not_its_own(server, spend, churn):
    with server.with_key("read", models=[spend.name]) as limited:
        card = Card(spend, limited)
        refusal(limited.get(f"{churn.path}/card.html"), 403)

    assert ["number", "18 to 79"] in card.rows_of("age")
    assert "is not available" in card.text


def test_in_a_browser_markup_stays_text_and_nothing_is_loaded(server, browser, tmp_path):
    table = customers().select(
        pl.col("region").replace("east", f"level{MARKUP}").alias(f"column{MARKUP}"),
        pl.col("claims").alias(f"target{MARKUP}"),
        pl.col("customer_id").alias(f"unused{MARKUP}"),
        "years",
    )
    version = server.train(
        table,
        target=f"target{MARKUP}",
        exposure="years",
        algorithm="glm",
        params={"family": "poisson"},
        description=f"description{MARKUP}",
        tags={f"key{MARKUP}": f"tag{MARKUP}"},
    )
    card = Card(version)
    (file := tmp_path / "card.html").write_bytes(card.response.content)

    with browser.new_page() as page:
        requested, complaints = [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(file.as_uri())

        text = page.inner_text("body")
        for place in ("column", "level", "target", "unused", "description", "key", "tag"):
            assert place + MARKUP in text
        assert "Actual against expected" in text
        assert "Rate ratio" in text
        assert page.locator("script, a, link, iframe").count() == 0
        assert page.evaluate("[...document.images].map(one => one.naturalWidth > 0)") == [True] * 4
        assert page.evaluate("getComputedStyle(document.body).borderTopWidth") == "5px"
        policy = page.get_attribute("meta[http-equiv]", "content")
    assert policy == card.response.headers["content-security-policy"]
    assert policy.startswith("default-src 'none'")
    assert [url for url in requested if not url.startswith("data:")] == [file.as_uri()]
    assert complaints == []


def test_an_imported_unvalidated_version_of_two_targets_needs_no_dataset(server, name):
    fields = {"algorithm": "linear", "features": ["income"], "validation": UNVALIDATED}
    source = server.train(customers(77), target=["spend", "cost"], **fields)
    imported = succeeded(server.http.post(f"/models/{name}/import", content=source.export()))
    assert server.http.delete(f"/datasets/{source.details['dataset']}").is_success

    card = Card(Version(server, imported))

    for words in ("was not validated", "elsewhere, and imported", "is not available"):
        assert words in card.text
    assert re.findall(r"Plots for (\w+)", card.text) == ["spend", "cost"]


def test_a_search_shows_its_leaderboard(server):
    params = {"time_limit": 2, "algorithms": ["linear", "tree"]}
    version = server.train(
        customers(), target="cost", features=["income"], algorithm="auto", params=params
    )

    card = Card(version)

    for entry in version.details["leaderboard"]:
        if entry["weight"]:
            assert f"{entry['weight']:.1%}" in [row[-1] for row in card.rows_of(entry["algorithm"])]
    assert "Leaderboard" in card.text


def test_long_lists_and_texts_are_cut_and_say_so(server):
    random = np.random.default_rng(0)
    table = pl.DataFrame(random.normal(size=(320, 110)).round(2)).with_columns(
        kind=pl.Series([f"{row % 32} {'x' * 900}" for row in range(320)])
    )
    fields = {"algorithm": "logistic", "params": {"alpha": 1}, "validation": {"method": "holdout"}}

    card = Card(server.train(table, target="kind", **fields))

    for words in ("100 most important of 110", "30 weakest of 32 classes", "100 of 3,552"):
        assert words in card.text
    assert "x" * 500 not in card.html
    assert "no better" in card.text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1234567.8, "1,234,568"),
        (0.84512, "0.8451"),
        (-0.0, "0"),
        (-1e-7, "-1.000e-07"),
        (None, "\N{EN DASH}"),
    ],
)
def test_numbers_keep_four_digits(value, text):
    assert number(value) == text.replace("-", "\N{MINUS SIGN}")
