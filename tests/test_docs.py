"""The manual's examples run, and it names all that there is."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from typer.main import get_command

from fitserve import Client
from fitserve.cli.main import app
from fitserve.cli.session import ExitCode
from fitserve.errors import ERRORS
from fitserve.schemas.algorithms import CHOICES
from fitserve.schemas.datasets import ReadOptions
from fitserve.schemas.predictions import BatchRequest, PredictOptions
from fitserve.schemas.training import TrainRequest
from fitserve.settings import Settings
from tests.support.data import FEATURES, customers
from tests.support.server import ROOT, Command

README = (ROOT / "README.md").read_text()
PAGES = [ROOT / path for path in re.findall(r"\]\((docs/\S+\.md)\)", README)]
MANUAL = "\n".join(page.read_text() for page in PAGES)
# The Python on other pages needs other libraries, or is a fragment.
CLIENT_PAGES = [
    ROOT / f"docs/{name}.md"
    for name in ("client", "command-line", "first-model", "claims-glm", "threshold")
]


def blocks(language, text):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def outlines(text):
    """Return the lines without their figures, which other libraries or machines would change."""
    return {
        " ".join(re.sub(r"-?\d([\d,.]*\d)?(e-\d+)?", "0", line).split())
        for line in text.splitlines()
    }


def write_tables(folder):
    customers().select("customer_id", *FEATURES, "churn").write_csv(folder / "customers.csv")
    later = customers(seed=1).select("customer_id", *FEATURES, "churn")
    later.write_csv(folder / "customers-later.csv")
    customers().select(*FEATURES, "years", "claims").write_csv(folder / "policies.csv")
    paid = (pl.col("cost") * pl.col("claims")).round(2)
    customers(2000).select("age", "region", "years", "claims", paid=paid).drop_nulls().write_csv(
        folder / "claims.csv"
    )


@pytest.mark.filterwarnings("default::fitserve.client.FitserveWarning")
def test_the_examples_run_in_the_order_of_the_manual(tmp_path, monkeypatch, capsys):
    write_tables(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name in ("FITSERVE_API_KEY", "FITSERVE_DATA_DIR"):
        monkeypatch.delenv(name, raising=False)
    script = "".join(blocks("sh", README + MANUAL))
    with Command(tmp_path, "serve", "--port", "0", api_key="") as server:
        address = server.wait_for(r"fitserve is at http://(\S+)")[1]
        monkeypatch.setenv("FITSERVE_URL", f"http://{address}")
        strict = 'set -e; curl() { command curl -sS --fail-with-body "$@"; echo; }\n'

        result = subprocess.run(
            ["bash", "-c", strict + script.replace("localhost:8000", address)],
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout[-1000:] + result.stderr
        for page in CLIENT_PAGES:
            exec(compile("".join(blocks("python", page.read_text())), page, "exec"), names := {})
            if client := names.get("client"):
                client.close()

    shown = json.loads(blocks("json", README)[0])
    answer = json.loads(result.stdout.splitlines()[1])
    assert answer == shown | {"probabilities": [pytest.approx(shown["probabilities"][0], abs=0.1)]}
    printed = outlines(result.stdout + capsys.readouterr().out)
    for page in CLIENT_PAGES:
        assert outlines("".join(blocks("text", page.read_text()))) - printed == set(), page


def test_every_command_exit_code_and_method_is_in_the_manual():
    names = [f"`fitserve {name}" for name in get_command(app).commands]
    names += [f"| {code:d} |" for code in ExitCode]
    methods = [f"`{name}" for name in dir(Client) if not name.startswith("_")]

    assert [name for name in names if name not in MANUAL] == []
    assert [name for name in methods if name not in CLIENT_PAGES[0].read_text()] == []


def test_every_setting_field_algorithm_and_error_is_in_the_manual():
    schemas = [
        TrainRequest,
        ReadOptions,
        PredictOptions,
        BatchRequest,
        *(one.params for one in CHOICES.values()),
    ]
    names = [*ERRORS, *CHOICES, *(name for schema in schemas for name in schema.model_fields)]
    names += [f"FITSERVE_{name.upper()}" for name in Settings.model_fields]

    assert [name for name in names if f"`{name}`" not in MANUAL] == []
    assert sorted(PAGES) == sorted((ROOT / "docs").glob("*.md"))


def test_every_link_leads_to_a_page_and_a_heading():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([\w.-]*)#?([\w-]*)\)", page.read_text()):
            text = (page.parent / path if path else page).read_text()
            headings = re.findall(r"(?m)^#+ (.*)", text.lower())
            anchors = [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]
            assert anchor in ["", *anchors], (page, path)
