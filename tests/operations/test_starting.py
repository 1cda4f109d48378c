"""The command: what it prints, what it keeps private, and how it refuses."""

import json
import socket
import subprocess
import sys

import pytest

from fitserve.registry.database import Database
from fitserve.settings import Settings
from tests.support.server import Command, Server

pytestmark = pytest.mark.one_backend


def test_a_first_start_makes_a_private_key_and_prints_a_curl_line_that_predicts(tmp_path):
    folder = tmp_path / "it's here"
    folder.mkdir()
    with Command(
        folder, "serve", "--port", "0", "--example", "--workers", "2", api_key=""
    ) as server:
        line = server.wait_for(r"Try the example:\s+(curl .*)")[1]

        answer = subprocess.run(line, shell=True, capture_output=True, check=True).stdout

        data = folder / "fitserve-data"
        assert json.loads(answer)["predictions"] == ["setosa"]
        assert (data / "api-key").read_text().strip() not in server.output
        assert not any(path.stat().st_mode & 0o077 for path in [data, *data.rglob("*")])


def test_the_example_is_trained_once(tmp_path):
    for _ in range(2):
        with Server(tmp_path, "--example") as server:
            server.wait_for("Try the example")
            assert len(server.get("/jobs")["items"]) == 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"worker_jobs": "many"}, "FITSERVE_WORKER_JOBS"),
        ({"database_url": "mysql://user:secret@127.0.0.1/db"}, "FITSERVE_DATABASE_URL"),
        ({"storage_url": "ftp://127.0.0.1/store"}, "FITSERVE_STORAGE_URL"),
        ({}, "Cannot listen"),
    ],
)
def test_a_start_that_cannot_work_says_why_in_one_line(tmp_path, settings, cause):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = Command(tmp_path, "serve", "--port", str(taken.getsockname()[1]), **settings)

        assert command.process.wait(60) == 1

    (line,) = command.output.splitlines()
    assert cause in line
    assert "secret" not in line


def test_the_options_of_a_database_url_prevail_over_the_defaults(postgres):
    database = Database(Settings(database_url=f"{postgres.url}?connect_timeout=60"))

    with database.reading() as session:
        used = session.connection().connection.driver_connection.info.get_parameters()
    database.engine.dispose()

    assert (used["connect_timeout"], used["keepalives_idle"]) == ("60", "5")


@pytest.mark.parametrize("module", ["api.app", "cli.greeting", "worker.main"])
def test_only_a_fit_loads_training_libraries(module):
    code = f"import sys, fitserve.{module}; print([*{{'sklearn', 'lightgbm'}} & {{*sys.modules}}])"

    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
