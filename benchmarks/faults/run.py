"""One run of the harness, and the checks at its end."""

import json
import random
import time
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import timedelta

import pytest
from sqlalchemy import select

from benchmarks.faults.faults import KILLS, Faults
from benchmarks.faults.rig import running_rig
from benchmarks.faults.traffic import MODEL, RECIPES, ROWS, Traffic
from fitserve.registry.blobs import sweep_blobs
from fitserve.registry.database import Database
from fitserve.registry.records import DatasetRecord, VersionRecord
from fitserve.storage import Store
from tests.support.server import KEY, wait_until


def run_faults(database, seed, kills, others, *, outage_seconds, **options):
    """Inflict the faults in a random order, check the promises, and return the figures."""
    chance = random.Random(seed)
    turns = [name for name, weight in KILLS.items() for _ in range(weight)]
    chance.shuffle(turns)
    plan = [*(turns * kills)[:kills], *others]
    chance.shuffle(plan)
    recoveries = defaultdict(list)
    with running_rig(database, **options) as rig:
        traffic = Traffic(rig.server, seed)
        with traffic.client() as client:
            faults = Faults(rig, traffic, client, chance, outage_seconds)
            try:
                for name in plan:
                    time.sleep(chance.random() * 0.8)
                    if (seconds := getattr(faults, name)()) is not NotImplemented:
                        recoveries[name].append(seconds)
                    traffic.check()
            finally:
                traffic.stop()
            endings = _check_jobs(traffic, client)
        orphans = _check_leftovers(rig)
        assert traffic.answers.keys() <= {200, 503, "cut off"}, traffic.answers
        rig.stop()
        _check_logs(rig.logs())
    return {"faults": recoveries, "jobs": endings, "answers": traffic.answers, "orphans": orphans}


def _check_jobs(traffic, client):
    def listed(path):
        page = {"next": None}
        while True:
            cursor = {"cursor": page["next"]} if page["next"] else {}
            page = traffic.insist(client, "GET", path, params=cursor).json()
            yield from page["items"]
            if not page["next"]:
                return

    for job_id in traffic.accepted:
        wait_until(lambda job_id=job_id: traffic.look(client, job_id)["finished_at"], 120)
    jobs = {
        job["id"]: job for job in listed("/jobs") if (job["model"], job["kind"]) != (MODEL, "train")
    }
    # None is lost, no repeat of a request made a second, and none changed once it had ended.
    assert jobs == traffic.ended

    published = Counter()
    for model in listed("/models"):
        for version in (
            listed(f"/models/{model['name']}/versions") if model["name"] != MODEL else ()
        ):
            published[version["job"]] += 1
            assert jobs[version["job"]]["version"] == version["version"]
            if model["name"] in RECIPES:
                path = f"/predict/{model['name']}@{version['version']}"
                answer = traffic.insist(client, "POST", path, json={"rows": ROWS}).json()
                assert answer["predictions"] == pytest.approx(
                    traffic.expected[model["name"]], rel=1e-12
                )
    fitted = [
        one for one, job in jobs.items() if (job["status"], job["kind"]) == ("succeeded", "train")
    ]
    assert published == Counter(fitted)
    assert len({job["result"] for job in jobs.values()} - {None}) <= 1

    endings = Counter()
    for job_id, job in jobs.items():
        if traffic.accepted[job_id] == "doomed":
            assert job["status"] != "succeeded"
            endings["meant to end early"] += 1
        else:
            assert job["status"] == "succeeded" or "crashed 3 times" in job["error"], job
            endings["killed three times" if job["error"] else "succeeded"] += 1
    return endings


def _check_leftovers(rig):
    """Return the number of blobs that only the end of a dead writer's claim frees."""
    rig.wait_for_workers()
    with suppress(AssertionError):
        wait_until(lambda: not (rig.strays() or rig.temporary_files()), 30)
    assert not (left := rig.strays() + rig.temporary_files()), left
    assert not any(worker.fits() for worker in rig.workers)
    settings = rig.server.as_settings()
    database, store = Database(settings), Store(settings)
    orphans = sweep_blobs(database, store, grace=timedelta(0))
    store.clear_unfinished(0)
    uses = [VersionRecord.artifact_blob, VersionRecord.evidence_blob]
    uses += [DatasetRecord.source_blob, DatasetRecord.table_blob]
    with database.reading() as session:
        assert rig.server.stored() == {
            blob for use in uses for blob in session.scalars(select(use))
        }
        assert "dropped" not in str(session.scalars(select(DatasetRecord.columns)).all())
    database.engine.dispose()
    return orphans


def _check_logs(text):
    assert KEY not in text
    entries = [json.loads(line) for line in text.splitlines() if line.startswith("{")]
    assert [entry for entry in entries if entry["event"] == "fault"] == []
