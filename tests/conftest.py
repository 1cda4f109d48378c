import re
from hashlib import sha256

import pytest
from hypothesis import HealthCheck, settings

from tests.support.data import FEATURES, customers
from tests.support.postgres import running_postgres
from tests.support.s3 import running_s3
from tests.support.server import Command, Server

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--postgresql",
        action="store_true",
        help="run the servers on PostgreSQL and S3, and leave out the tests that need no server",
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("postgresql"):
        items[:] = [item for item in items if _depends_on_the_backend(item)]


def _depends_on_the_backend(item):
    """The others test arithmetic or parsing, or have chosen their databases themselves."""
    is_kept = (
        item.path.parent.name in ("api", "life", "operations") or item.path.name == "test_routes.py"
    )
    needs = set(item.fixturenames)
    is_own = item.get_closest_marker("one_backend") or needs & {
        "postgres",
        "database_url",
        "settings",
    }
    return is_kept and not is_own and needs & {"server", "tmp_path", "tmp_path_factory"}


@pytest.fixture(scope="session", autouse=True)
def backend(request):
    if not request.config.getoption("postgresql"):
        yield
        return
    with running_postgres() as postgres, running_s3() as s3, pytest.MonkeyPatch.context() as patch:

        def settings_for(folder):
            name = sha256(str(folder).encode()).hexdigest()[:16]
            return {"database_url": postgres.database(name), "storage_url": f"s3://fitserve/{name}"}

        for name, value in s3.environment.items():
            patch.setenv(name, value)
        patch.setattr(Command, "backend", settings_for)
        yield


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
    with running_postgres() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    return request.getfixturevalue("postgres").url if request.param == "postgresql" else ""
