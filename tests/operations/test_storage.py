"""The migrations and the store."""

from datetime import timedelta

import polars as pl
import pytest
from alembic import command
from sqlalchemy import text

from fitserve.errors import Unavailable
from fitserve.registry import datasets, log
from fitserve.registry.blobs import GRACE, put_blobs, sweep_blobs
from fitserve.registry.database import Database
from fitserve.registry.jobs import get_job
from fitserve.registry.migrate import alembic_config, migrate
from fitserve.registry.records import Record, now
from fitserve.schemas.datasets import UploadOptions
from fitserve.schemas.keys import ADMIN
from fitserve.schemas.training import Job
from fitserve.settings import Settings
from fitserve.storage import Store, digest_of
from fitserve.tables.uploads import prepare_upload
from tests.support.server import Command


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, tmp_path):
    url = request.getfixturevalue("postgres").url if request.param == "postgresql" else None
    return Settings(data_dir=tmp_path / "fitserve-data", database_url=url, storage_url=None)


@pytest.fixture
def database(settings):
    database = Database(settings)
    yield database
    database.engine.dispose()


def test_processes_that_migrate_together_end_with_the_records_schema(tmp_path, settings, database):
    commands = [
        Command(tmp_path, "migrate", database_url=settings.database_url or "") for _ in range(3)
    ]

    assert [one.process.wait(120) for one in commands] == [0] * 3, [one.output for one in commands]
    config = alembic_config()
    with database.reading() as session:
        config.attributes["connection"] = session.connection()
        command.check(config)


def test_a_job_of_the_first_revision_is_kept_by_the_migrations(database):
    config = alembic_config()
    with database.writing() as session:
        config.attributes["connection"] = session.connection()
        command.upgrade(config, "0001")
        columns = "id, model, dataset, request, status, progress, attempt, crashes, promoted"
        values = "'j', 'm', 'd', '{}', 'queued', 0, 0, 0, false, '[]', '2027-01-01 00:00:00'"
        session.execute(
            text(f"INSERT INTO jobs ({columns}, warnings, created_at) VALUES ({values})")
        )

    migrate(database)

    with database.reading() as session:
        job = Job.model_validate(get_job(session, "j"))
    assert (job.model, job.kind, job.result, job.best) == ("m", "train", None, None)


def test_the_sweep_takes_only_blobs_that_are_unused_and_old(settings, database):
    migrate(database)
    store, orphan = Store(settings), digest_of(b"orphan")
    with settings.scratch_file() as path:
        path.write_text("a\n1\n")
        upload = prepare_upload(path, UploadOptions(), settings)
        put_blobs(database, store, upload.blobs | {orphan: b"orphan"})
    with database.writing() as session:
        datasets.add_dataset(session, upload, "admin")

    assert sweep_blobs(database, store) == 0
    assert sweep_blobs(database, store, grace=timedelta(0)) == 1

    assert store.get(upload.facts.source_blob) == b"a\n1\n"
    with pytest.raises(Unavailable, match="absent"):
        store.get(orphan)

    put_blobs(database, store, {orphan: b"orphan"})
    with database.writing() as session:
        deleted = datasets.delete_dataset(session, upload.facts.id, ADMIN)
    assert sweep_blobs(database, store, grace=timedelta(0), left_by=deleted) == 2
    assert store.get(orphan) == b"orphan"


def test_a_damaged_blob_is_noticed(tmp_path):
    store, digest = Store(Settings(storage_url=str(tmp_path))), digest_of(b"model")
    store.put(digest, b"model")

    (tmp_path / digest).write_bytes(b"modem")

    with pytest.raises(Unavailable, match="damaged"):
        store.get(digest)


def test_a_file_url_names_the_folder_that_it_spells(tmp_path):
    folder, digest = tmp_path / "my store", digest_of(b"rows")

    Store(Settings(data_dir=tmp_path, storage_url=folder.as_uri())).put(digest, b"rows")

    assert (folder / digest).read_bytes() == b"rows"


def test_a_read_of_the_log_never_runs_into_another_models_rows(tmp_path, monkeypatch):
    database = Database(Settings(data_dir=tmp_path, database_url=None), for_log=True)
    Record.metadata.create_all(database.engine)
    monkeypatch.setattr(log, "_PAGES_AT_ONCE", 1)

    def write(model):
        with database.writing() as session:
            log.forget(session, model="old")
            for _ in range(2):
                log.append_rows(
                    session, (model, 1), pl.DataFrame({"id": [model] * 2000, "at": now()})
                )

    write("old")
    runs = log.read_rows(database, ("old", 1), log.Span(now() - GRACE, now() + GRACE))
    next(runs)
    write("other")

    assert list(runs) == []
    database.engine.dispose()
