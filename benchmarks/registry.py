"""Lists and look-ups in a large registry: `python -m benchmarks.registry [sqlite] [postgresql]`."""

import random
import sys
from collections import defaultdict
from contextlib import ExitStack
from datetime import timedelta
from hashlib import sha256
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from sqlalchemy import select, text

from benchmarks.harness import header, row, timed
from fitserve.registry.database import Database
from fitserve.registry.records import Record, now
from fitserve.registry.revision import begin_change
from fitserve.settings import Settings
from fitserve.storage import digest_of
from tests.support.data import FEATURES, customers
from tests.support.postgres import Postgres
from tests.support.server import Server

VERSIONS, JOBS, DATASETS, KEYS, LOADED, REPEATS = 10_000, 100_000, 10_000, 300, 500, 15
# The versions of the model `big`, and the number of models that share the rest.
SHAPES = {"one model": (9_900, 50), "3,000 models": (100, 3_000)}
STATUSES = {"succeeded": 0.95, "failed": 0.045, "cancelled": 0.004, "queued": 0.001}
TABLES = Record.metadata.tables


def fill(settings, n_big, n_models, owner):
    """Add rows like those of the one real version. Each version and dataset has its own blobs."""
    database, store, chance = Database(settings), settings.folder("store"), random.Random(0)
    with database.reading() as session:
        real = {
            name: session.execute(select(table)).mappings().first()
            for name, table in TABLES.items()
        }
    rows, start = defaultdict(list), now() - timedelta(days=365)
    artifact = (store / real["versions"]["artifact_blob"]).read_bytes()

    def add(table, **values):
        rows[table].append({k: v for k, v in real[table].items() if k != "serial"} | values)

    def blob(content, *, is_stored=True):
        add("blobs", digest=(digest := digest_of(content)))
        if is_stored:
            (store / digest).write_bytes(content)
        return digest

    for n in range(DATASETS):
        blobs = {
            name: blob(f"{name} {n}".encode(), is_stored=False)
            for name in ("source_blob", "table_blob")
        }
        add("datasets", id=make_id(n)[:24], **blobs)
        add("dataset_owners", dataset=make_id(n)[:24], key=owner if n % 2 else "admin")
    names = ["big"] * n_big + [f"m{n % n_models}" for n in range(VERSIONS - n_big)]
    chance.shuffle(names)
    latest = defaultdict(int)
    for n in range(JOBS):
        name, at = names[n * VERSIONS // JOBS], start + timedelta(minutes=5 * n)
        job = {"id": make_id(n), "model": name, "dataset": make_id(n % DATASETS)[:24]}
        if n % (JOBS // VERSIONS):
            (status,) = chance.choices(list(STATUSES), list(STATUSES.values()))
            add("jobs", **job, kind="batch", status=status, version=1, created_at=at)
            continue
        latest[name] += 1
        own = {"model": name, "version": latest[name], "created_at": at}
        add("jobs", **job | own)
        # A zip may have other bytes before it.
        blobs = {"artifact_blob": blob(b"%d" % n + artifact), "evidence_blob": blob(b"%d" % n)}
        add("versions", **own, **blobs, job=job["id"])
        add("alias_moves", **own)
    for name, number in latest.items():
        add("models", name=name, last_version=number)
        add("aliases", model=name, version=number)
    for n in range(1, REPEATS + 1):
        add("aliases", model="big", alias=f"a{n}", version=n)
    for n in range(KEYS):
        add("keys", id=make_id(n)[:16], digest=make_id(-n))
    with database.writing() as session:
        for table in Record.metadata.sorted_tables:
            if rows[table.name]:
                session.execute(table.insert(), rows[table.name])
        begin_change(session)
        if not database.is_sqlite:
            # Autovacuum does this within a minute.
            session.execute(text("ANALYZE"))
    database.engine.dispose()


def make_id(number):
    return sha256(b"%d" % number).hexdigest()[:32]


def measure(server, limited, n_big, n_models):
    """Return the milliseconds of each repeat, by case. `{n}` counts the repeats."""
    admin, job, dataset, times = server.http, make_id(JOBS // 2), make_id(1)[:24], {}
    body = {"rows": customers(1).to_dicts()}

    def case(name, path, *, client=admin, method="GET", status=200, json=lambda n: None):
        times[name] = []
        for n in range(1, REPEATS + 1):
            url = path.format(n=n, spare=20 + n)
            seconds, response = timed(client.request, method, url, json=json(n))
            assert response.status_code == status, response.text
            times[name].append(1000 * seconds)

    for path in (
        "/models",
        "/models?cursor=m4",
        "/models/big",
        "/models/big/versions",
        "/models/big/versions?cursor=90",
        "/models/big/versions/latest",
        "/models/big/versions/live",
        "/models/big/history",
        "/models/big/traffic",
        "/metrics/big",
        "/v2/models/big",
        "/jobs",
        "/jobs?cursor=500",
        "/jobs?model=big",
        "/jobs?model=m7",
        "/jobs?status=succeeded",
        "/jobs?status=running",
        "/jobs?model=big&status=cancelled",
        "/jobs?model=big&status=running",
        "/jobs?model=m7&status=succeeded",
        "/datasets",
        "/datasets?cursor=500",
        "/keys",
    ):
        case(f"`{path}`", path)
    case("`/jobs/{id}`", f"/jobs/{job}")
    case("`/datasets/{id}`", f"/datasets/{dataset}")
    for path in ("/models", "/jobs", "/jobs?status=succeeded", "/jobs?cursor=50000", "/datasets"):
        case(f"`{path}`, by a key for 20 models", path, client=limited)
    with server.with_key("read", models=["m7", "m8"]) as small:
        for path in ("/jobs", "/datasets"):
            case(f"`{path}`, by a key that sees few", path, client=small)
    case("404 for a model", "/models/absent", status=404)
    case("404 for an alias", "/models/big/versions/absent", status=404)
    case("a first prediction by alias", "/predict/big@a{n}", method="POST", json=lambda n: body)
    for n in range(LOADED):
        server.get(f"/v2/models/{f'm{n}' if n < n_models else f'big@{n_big - n}'}/ready")
    case("`/ops/metrics`", "/ops/metrics")
    moving = {"method": "PUT", "json": lambda n: {"version": n}}
    case(f"moving `live`, with {LOADED} versions loaded", "/models/big/aliases/live", **moving)
    case("making an alias", "/models/big/aliases/new{n}", **moving)
    deleting = {"method": "DELETE", "status": 204}
    case("deleting a version and its files", "/models/big/versions/{spare}", **deleting)
    return times


def run(kind, n_big, n_models):
    with ExitStack() as stack:
        folder, url = Path(stack.enter_context(TemporaryDirectory())), ""
        if kind == "postgresql":
            postgres = Postgres(Path(stack.enter_context(TemporaryDirectory())))
            postgres.start()
            stack.callback(postgres.stop)
            url = postgres.url
        server = stack.enter_context(Server(folder, database_url=url))
        server.train(customers(), target="churn", algorithm="logistic", features=FEATURES)
        names = ["big", *(f"m{n}" for n in range(19))]
        limited = stack.enter_context(server.with_key("read", models=names))
        settings = Settings(data_dir=folder / "fitserve-data", database_url=url or None)
        fill(settings, n_big, n_models, limited.key_id)
        return measure(server, limited, n_big, n_models)


def main():
    columns = {
        f"{kind}, {shape}": run(kind, *sizes)
        for kind in sys.argv[1:] or ("sqlite", "postgresql")
        for shape, sizes in SHAPES.items()
    }
    header(f"ms: the median of {REPEATS} (the slowest)", *columns)
    for name in next(iter(columns.values())):
        row(name, *(f"{median(one[name]):.0f} ({max(one[name]):.0f})" for one in columns.values()))


if __name__ == "__main__":
    main()
