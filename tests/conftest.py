import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.data import FEATURES, customers
from tests.support.postgres import Postgres
from tests.support.server import Server

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running
        assert '"event": "fault"' not in running.output, running.output


@pytest.fixture(scope="session")
def churn(server):
    return server.train(customers(), target="churn", algorithm="logistic", features=FEATURES)


@pytest.fixture(scope="session")
def spend(server):
    return server.train(customers(), target="spend", algorithm="linear", features=FEATURES)


@pytest.fixture(scope="session")
def tier(server):
    return server.train(customers(), target="tier", algorithm="logistic", features=FEATURES)


@pytest.fixture
def name(request):
    """A model's name that is this test's own."""
    return re.sub(r"\W", "-", request.node.name)[-60:]


@pytest.fixture
def postgres():
    with tempfile.TemporaryDirectory() as folder:
        running = Postgres(Path(folder))
        running.start()
        yield running
        running.stop()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    return request.getfixturevalue("postgres").url if request.param == "postgresql" else ""
