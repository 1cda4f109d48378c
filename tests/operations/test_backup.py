"""Backups, between both databases and beside other writers."""

import json
import sqlite3
from contextlib import closing
from zipfile import ZipFile

import pytest
from sqlalchemy import select, text, update

from fitserve.backup import contents, writing
from fitserve.backup.restoring import restore_backup
from fitserve.backup.writing import write_backup
from fitserve.errors import Conflict, InvalidRequest, NotFound, Unavailable
from fitserve.registry import keys, log, models
from fitserve.registry.blobs import sweep_blobs
from fitserve.registry.migrate import get_schema, migrate, upgrade
from fitserve.registry.records import JobRecord, Record
from fitserve.schemas.keys import KeyRequest
from fitserve.settings import Settings
from fitserve.storage import Store
from tests.support.data import FEATURES, customers
from tests.support.releases import MADE_UP_KEY, RELEASES, SETTINGS, check_answers, copy_data
from tests.support.server import Command, Server, wait_until

pytestmark = pytest.mark.one_backend

RELEASE = RELEASES[-1]
BACKUP = RELEASE / "backup.zip"


@pytest.fixture
def full(tmp_path):
    return Settings(data_dir=copy_data(RELEASE, tmp_path / "full"))


@pytest.fixture
def empty(tmp_path):
    return Settings(data_dir=tmp_path / "empty")


def read_all(settings):
    """Return every table's rows, from whichever file has them, and the store's files."""
    found = {path.name: path.read_bytes() for path in settings.folder("store").iterdir()}
    with contents.opened(settings) as databases:
        migrate(databases[0])
        for database in databases[: 2 if databases[0].is_sqlite else 1]:
            with database.reading() as session:
                for table in contents.list_tables(Record.metadata):
                    # In SQL, JSON's null is not NULL.
                    query = select(table, *(column.is_(None) for column in table.columns))
                    if rows := sorted(map(tuple, session.execute(query)), key=repr):
                        found[table.name] = rows
    return found


def test_an_installation_moves_to_a_running_service_on_postgresql_and_s3(
    tmp_path, full, empty, postgres, s3
):
    with contents.opened(full) as (database, _), database.writing() as session:
        # One more crash would fail it.
        running = update(JobRecord).filter_by(status="queued")
        session.execute(running.values(status="running", attempt=3, crashes=2))
    write_backup(full, tmp_path / "backup")

    there = {"database_url": postgres.url, "storage_url": "s3://fitserve/moved"}
    with Server(tmp_path, **there, **SETTINGS) as server:
        restore = Command(tmp_path, "restore", "backup", **there)
        assert restore.process.wait(60) == 0, restore.output

        shop = {"Authorization": f"Bearer {MADE_UP_KEY}"}
        wait_until(lambda: server.http.get("/v2/models/churn", headers=shop).is_success)
        check_answers(server, RELEASE)
        (job,) = server.get("/jobs", model="queued")["items"]
        assert server.get(f"/jobs/{job['id']}", wait=100)["status"] == "succeeded"
        # Each of these takes a serial.
        fields = {"target": "churn", "algorithm": "logistic", "features": FEATURES}
        assert server.train(customers(), name="churn", **fields).job["version"] == 4
        server.post("/keys", {"name": "another", "scope": "read"})
        server.post("/metrics/churn/outcomes", {"ids": ["new"], "actual": ["No"]})
        assert server.post("/models/churn/rollback")["version"] == 2
        assert server.get("/models/queued")["latest"] == 1
        assert '"event": "fault"' not in server.output

        write_backup(server.as_settings(), tmp_path / "back")
        restore_backup(empty, tmp_path / "back")
        assert read_all(empty)["versions"] == read_all(server.as_settings())["versions"]
        assert {path.name for path in empty.folder("store").iterdir()} == server.stored()


def test_a_backup_is_of_one_moment_while_others_delete_and_sweep(
    tmp_path, full, empty, database_url, monkeypatch
):
    source = Settings(data_dir=tmp_path / "source", database_url=database_url or None)
    restore_backup(source, BACKUP)
    store, copy_tables = Store(source), writing.upgrade

    with contents.opened(source) as (database, kept):

        def delete_then_go_on(*arguments):
            with database.writing() as session:
                models.delete_model(session, "churn")
            with kept.writing() as session:
                log.forget(session, model="churn")
            assert sweep_blobs(database, store) == 0
            copy_tables(*arguments)

        monkeypatch.setattr(writing, "upgrade", delete_then_go_on)
        write_backup(source, tmp_path / "backup")
        assert sweep_blobs(database, store) >= 3

    restore_backup(empty, tmp_path / "backup")
    assert read_all(empty) == read_all(full)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_releases_backup_holds_all_of_its_data_folder(tmp_path, release, empty):
    restore_backup(empty, release / "backup.zip")

    assert read_all(empty) == read_all(Settings(data_dir=copy_data(release, tmp_path)))


def test_an_older_database_is_backed_up_as_it_is_and_restored_up_to_date(tmp_path, empty):
    source = Settings(data_dir=tmp_path / "source")
    with contents.opened(source) as (database, _):
        upgrade(database, "0001")
        with database.writing() as session:
            session.execute(text("INSERT INTO models VALUES ('old', '2024-01-01 00:00:00', 7)"))
        write_backup(source, tmp_path / "backup")
        with database.reading() as session:
            assert get_schema(session) == "0001"

    restore_backup(empty, tmp_path / "backup")

    ((name, _, last_version, traffic, *_),) = read_all(empty)["models"]
    assert (name, last_version, traffic) == ("old", 7, None)


def test_an_installation_that_has_anything_is_refused(full):
    before = read_all(full)

    with pytest.raises(Conflict, match=r"not empty .*versions: 6"):
        restore_backup(full, BACKUP)

    assert read_all(full) == before


def test_a_restore_yields_to_a_writer_that_comes_during_it(empty, monkeypatch):
    def add_a_key(*_):
        with contents.opened(empty) as (database, _), database.writing() as session:
            keys.add_key(session, KeyRequest(name="early", scope="read"))

    monkeypatch.setattr(Store, "put", add_a_key)
    with pytest.raises(Conflict, match="keys"):
        restore_backup(empty, BACKUP)

    with contents.opened(empty) as (database, _):
        sweep_blobs(database, Store(empty))
    assert read_all(empty).keys() == {"keys"}


def rewrite(target, *, sql="", manifest=None, blob=None):
    """Write a sound zip in which the rows, the manifest or one blob differ. b"" drops the blob."""
    with ZipFile(BACKUP) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    target.write_bytes(entries[contents.ROWS])
    with closing(sqlite3.connect(target)) as link:
        link.executescript(sql)
    entries[contents.ROWS] = target.read_bytes()
    fields = json.loads(entries[contents.MANIFEST]) | (manifest or {})
    entries[contents.MANIFEST] = json.dumps(fields)
    if blob is not None:
        entries[[*entries][-1]] = blob
    with ZipFile(target, "w") as archive:
        for name in filter(entries.get, entries):
            archive.writestr(name, entries[name])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"manifest": {"schema": "9999"}}, "newer release"),
        ({"manifest": {"format_version": 1000, "schema": []}}, "newer release"),
        ({"manifest": {"schema": "0001"}}, "damaged"),
        ({"blob": b"other"}, "damaged"),
        ({"blob": b""}, "damaged"),
        ({"sql": "DELETE FROM models"}, "damaged"),
        ({"sql": "DROP TABLE log_slots"}, "damaged"),
        ({"sql": "UPDATE jobs SET request = '{'"}, "damaged"),
        ({"sql": "CREATE TRIGGER t AFTER INSERT ON jobs BEGIN SELECT 1; END"}, "damaged"),
        (
            {"sql": "UPDATE blobs SET digest = '../x' WHERE digest IN (SELECT table_blob FROM "
             "datasets); UPDATE datasets SET table_blob = '../x'"},
            "damaged",
        ),
    ],
)  # fmt: skip
def test_a_backup_that_is_newer_or_at_odds_with_itself_is_refused(tmp_path, empty, change, cause):
    rewrite(tmp_path / "backup", **change)

    with pytest.raises(InvalidRequest, match=cause):
        restore_backup(empty, tmp_path / "backup")

    assert not any(path.stat().st_size for path in empty.data_dir.rglob("*") if path.is_file())


def test_a_backup_that_is_cut_short_or_has_a_wrong_byte_is_refused(tmp_path, empty):
    whole = BACKUP.read_bytes()
    for place in (0, 60, 5000, len(whole) // 2, len(whole) - 20):
        for content in (whole[:place], whole[:place] + b"\xa5" * 12 + whole[place + 12 :]):
            (tmp_path / "backup").write_bytes(content)
            with pytest.raises(InvalidRequest, match="damaged"):
                restore_backup(empty, tmp_path / "backup")

    assert read_all(empty) == {}


def test_a_backup_that_cannot_be_whole_leaves_nothing_and_replaces_nothing(tmp_path, full, empty):
    (folder := tmp_path / "backups").mkdir()
    (folder / "earlier").write_text("kept")
    next(full.folder("store").iterdir()).write_text("damaged")

    with pytest.raises(Unavailable, match=r"of (version|dataset) .* damaged"):
        write_backup(full, folder / "backup")
    with pytest.raises(Conflict, match="exists"):
        write_backup(full, folder / "earlier")
    with pytest.raises(NotFound, match="no installation"):
        write_backup(empty, folder / "backup")

    assert {path.name: path.read_text() for path in folder.iterdir()} == {"earlier": "kept"}
