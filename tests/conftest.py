import re
from collections import defaultdict
from hashlib import sha256
from pathlib import Path
from zlib import crc32

import pytest
from hypothesis import HealthCheck, settings

from tests.support.browser import running_chromium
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

_SLOW = {"test_search.py", "test_story.py", "test_docs.py", "test_worker.py", "test_schema.py"}
_ON_BOTH = re.compile(
    r"life/.*|transfer/test_routes.py|contract/test_odd_requests.py"
    r"|api/test_(datasets|training|registry|predict|metrics|table_answers).py"
)
# Here each case costs a fit or a server.
_COSTLY = re.compile(
    r"algorithms/.*|onnx_export/test_served_answers.py|public/test_tables.py|life/test_story.py"
    r"|api/test_(search|saved_files).py|operations/test_(worker|starting).py"
)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run every case of the costly tests")
    parser.addoption(
        "--postgresql",
        action="store_true",
        help="run the tests that use the database or the store, on PostgreSQL and S3",
    )


def pytest_collection_modifyitems(config, items):
    # The files that start the most servers go first, so that none is left to run alone at the end.
    items.sort(key=lambda item: item.path.name not in _SLOW)
    if config.getoption("postgresql"):
        items[:] = [item for item in items if _depends_on_the_backend(item)]
    if not config.getoption("thorough"):
        left_out = _spare_cases(items, everywhere=config.getoption("postgresql"))
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


def _spare_cases(items, *, everywhere):
    """Keep a fixed third of a costly test's cases, and at least one. Tests agree on which."""
    cases = defaultdict(list)
    for item in items:
        if hasattr(item, "callspec") and (everywhere or _COSTLY.fullmatch(_path_of(item))):
            cases[item.function].append(item)
    spare = set()
    for own in cases.values():
        kept = [item for item in own if crc32(item.callspec.id.encode()) % 3 == 0]
        spare |= set(own) - set(kept or own[:1])
    return spare


def _path_of(item):
    return item.path.relative_to(Path(__file__).parent).as_posix()


def _depends_on_the_backend(item):
    """The others are of arithmetic, parsing or HTTP, or start the databases that they need."""
    is_own = item.get_closest_marker("one_backend") or {"postgres", "database_url"} & {
        *item.fixturenames
    }
    return not is_own and _ON_BOTH.fullmatch(_path_of(item))


@pytest.fixture(scope="session", autouse=True)
def backend(request):
    if not request.config.getoption("postgresql"):
        yield
        return
    with running_postgres() as postgres, running_s3(), pytest.MonkeyPatch.context() as patch:

        def settings_for(folder):
            name = sha256(str(folder).encode()).hexdigest()[:16]
            return {"database_url": postgres.database(name), "storage_url": f"s3://fitserve/{name}"}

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


@pytest.fixture
def s3():
    with running_s3() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    return request.getfixturevalue("postgres").url if request.param == "postgresql" else ""


@pytest.fixture(scope="module")
def browser():
    with running_chromium() as running:
        yield running
