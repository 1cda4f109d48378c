"""The manual's examples run, and it names all that there is."""

import json
import re
import subprocess

import pytest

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


def test_the_examples_run_in_the_order_of_the_manual(tmp_path):
    customers().select("customer_id", *FEATURES, "churn").write_csv(tmp_path / "customers.csv")
    later = customers(seed=1).select("customer_id", *FEATURES, "churn")
    later.write_csv(tmp_path / "customers-later.csv")
    customers().select(*FEATURES, "years", "claims").write_csv(tmp_path / "policies.csv")
    script = "".join(re.findall(r"```sh\n(.*?)```", README + MANUAL, re.DOTALL))
    with Command(tmp_path, "serve", "--port", "0", api_key="") as server:
        address = server.wait_for(r"fitserve is at http://(\S+)")[1]
        strict = 'set -e; curl() { command curl -sS --fail-with-body "$@"; echo; }\n'

        result = subprocess.run(
            ["bash", "-c", strict + script.replace("localhost:8000", address)],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

    assert result.returncode == 0, result.stdout[-1000:] + result.stderr
    shown = json.loads(re.search(r"```json\n(.*?)```", README, re.DOTALL)[1])
    answer = json.loads(result.stdout.splitlines()[1])
    assert answer == shown | {"probabilities": [pytest.approx(shown["probabilities"][0], abs=0.1)]}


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
