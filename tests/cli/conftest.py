import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fitserve.cli.main import app
from tests.support.data import customers
from tests.support.server import KEY


class Shell:
    """Runs commands in a folder that has `customers.csv`, against the real server."""

    def __call__(self, line, *, code=0, **options):
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False, **options)
        assert result.exit_code == code, result.output
        return result

    def json(self, line, **options):
        return json.loads(self(f"{line} --json", **options).stdout)

    def start(self, line, **streams):
        command = [Path(sys.executable).with_name("fitserve"), *shlex.split(line)]
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
        return subprocess.Popen(command, env=environment, **streams)


@pytest.fixture
def fitserve(server, tmp_path, monkeypatch):
    monkeypatch.setenv("FITSERVE_URL", server.url)
    monkeypatch.setenv("FITSERVE_API_KEY", KEY)
    monkeypatch.chdir(tmp_path)
    customers(300, seed=5).write_csv("customers.csv")
    return Shell()
