"""Writes this release's installation, once: `python -m tests.releases.write`."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from sqlalchemy import delete, select, update

from fitserve.backup.contents import opened
from fitserve.backup.writing import write_backup
from fitserve.registry.keys import hash_key
from fitserve.registry.migrate import get_schema
from fitserve.registry.records import KeyRecord, PageRecord, SlotRecord, WorkerRecord
from fitserve.settings import Settings
from tests.support.data import FEATURES, customers
from tests.support.releases import MADE_UP_KEY, SETTINGS, ask
from tests.support.server import UNVALIDATED, Server, wait_until

TABLE = customers(80).select(*FEATURES, "years", "churn", "spend", "tier", "claims")
ROWS = [
    *customers(2, seed=1).select(*FEATURES, "years").to_dicts(),
    {"income": None, "age": None, "region": "unseen", "years": 1},
]
BLEND = {"time_limit": 5, "algorithms": ["linear", "svm", "tree"]}
# The model, its target, the algorithm and other fields, for each scorer and for a blend.
VERSIONS = [
    ("churn", "churn", "logistic", {"params": {"penalty": "none"}}),
    ("churn", "churn", "boosting", {"params": {"trees": 5}, "validation": UNVALIDATED}),
    ("churn", "churn", "svm", {"validation": UNVALIDATED}),
    ("tier", "tier", "neural_net", {"params": {"hidden": [4]}, "validation": UNVALIDATED}),
    ("claims", "claims", "glm", {"params": {"family": "poisson"}, "exposure": "years"}),
    ("blend", "claims", "auto", {"params": BLEND, "task": "regression"}),
]
# The default windows would follow the clock.
WINDOW = "since=2024-01-01T00:00:00Z&until=2024-01-03T00:00:00Z"


def live(server):
    """Give an installation something of everything, and return an exported version."""
    versions = [
        server.train(TABLE, name=name, target=target, algorithm=kind, features=FEATURES, **fields)
        for name, target, kind, fields in VERSIONS
    ]
    assert len(versions[-1].artifact.targets[0].members) > 1, "the search made no blend"
    for number in (2, 1):
        server.put("/models/churn/aliases/live", {"version": number})
    server.put("/models/churn/aliases/careful", {"version": 2, "threshold": 0.3})
    table = customers(40, seed=2)
    ids = table["customer_id"].to_list()
    versions[0].predict(table.select(FEATURES), ids=ids)
    server.post("/metrics/churn/outcomes", {"ids": ids[:30], "actual": list(table["churn"][:30])})
    wait_until(lambda: server.get("/metrics/churn/live")["rows"] == 30)
    server.put("/models/churn/traffic", {"split": {"1": 0.5, "2": 0.5}, "shadow": [3]})
    server.post("/keys", {"name": "shop", "scope": "predict", "models": ["churn"]})
    return versions[0].export()


def settle(settings):
    """Give the key a made-up secret, move the log to a day long past, and return the revision."""
    with opened(settings) as (database, log), database.writing() as session, log.writing() as kept:
        session.execute(update(KeyRecord).values(digest=hash_key(MADE_UP_KEY.encode())))
        session.execute(delete(WorkerRecord))
        slots = kept.scalars(select(SlotRecord).order_by(SlotRecord.starts_at)).all()
        shift = slots[0].starts_at - datetime(2024, 1, 2, tzinfo=UTC)
        for slot in slots:
            slot.starts_at -= shift
        for page in kept.scalars(select(PageRecord)).all():
            rows = pl.read_ipc(page.content).with_columns(pl.col("at") - shift)
            page.content = rows.write_ipc(None, compression="zstd").getvalue()
            page.first_at, page.last_at = page.first_at - shift, page.last_at - shift
        return get_schema(session)


def list_questions(dataset):
    paths = ["/keys", "/datasets", f"/datasets/{dataset}/rows?limit=2", "/jobs?model=churn"]
    paths += [f"/models/churn{rest}" for rest in ("", "/versions", "/versions/1", "/history")]
    paths += ["/metrics/claims", *(f"/metrics/churn/{one}?{WINDOW}" for one in ("live", "drift"))]
    predictions = ["churn@1", "churn@2", "churn@3", "churn@careful", "tier", "claims", "blend"]
    predictions += ["churn@1?interval=0.8", "churn@2?explain=true", "claims?interval=0.8"]
    predictions += [f"churn?routing_key={key}" for key in "abcd"]
    return [
        *({"path": path} for path in paths),
        *(
            {"path": f"/predict/{one}", "body": {"rows": ROWS}, "has_key": "churn" in one}
            for one in predictions
        ),
    ]


def main(folder):
    settings = Settings(data_dir=folder / "fitserve-data", database_url=None, storage_url=None)
    with Server(folder) as server:
        exported = live(server)
    with Server(folder, "--no-worker") as server:
        fields = {"name": "queued", "target": "spend", "algorithm": "linear", "features": FEATURES}
        dataset = server.submit(TABLE, wait=0, **fields).json()["dataset"]
    (release := Path(__file__).with_name(settle(settings))).mkdir()
    (release / "churn.fitserve").write_bytes(exported)
    write_backup(settings, release / "backup.zip")
    shutil.copytree(settings.folder("store"), release / "data/store")
    for path in settings.folder().glob("*.db"):
        with closing(sqlite3.connect(path)) as link:
            # Most pages are nearly empty, so small ones make a small file.
            link.execute("PRAGMA page_size=512")
            link.execute("VACUUM INTO ?", [str(release / "data" / path.name)])
    with Server(folder, "--no-worker", **SETTINGS) as server:
        lines = [json.dumps(one | {"answer": ask(server, one)}) for one in list_questions(dataset)]
    (release / "answers.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
