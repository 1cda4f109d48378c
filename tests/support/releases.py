"""The installations that releases wrote, in `tests/releases`, and what they are asked."""

import json
import shutil

import pytest

from tests.support.server import ROOT, succeeded

RELEASES = sorted(path.parent for path in (ROOT / "tests/releases").glob("*/answers.json"))
MADE_UP_KEY = "a-made-up-key"
# Their logs are old, and must not expire.
SETTINGS = {"log_retention_days": 36_500}


def copy_data(release, folder):
    return shutil.copytree(release / "data", folder / "fitserve-data")


def ask(server, question):
    headers = {"Authorization": f"Bearer {MADE_UP_KEY}"} if question.get("has_key") else {}
    body = question.get("body")
    method = "POST" if body else "GET"
    return succeeded(server.http.request(method, question["path"], json=body, headers=headers))


def read_questions(release):
    return json.loads((release / "answers.json").read_text())


def check_answers(server, release):
    for question in read_questions(release):
        check_same(ask(server, question), question["answer"], question["path"])


def check_same(found, expected, place):
    """An answer may have gained fields, and processors may round their sums differently."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            check_same(found[name], value, f"{place} {name}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), place
        for one, other in zip(found, expected, strict=True):
            check_same(one, other, place)
    else:
        is_float = isinstance(expected, float)
        assert found == (pytest.approx(expected, rel=1e-9) if is_float else expected), place
