"""What earlier releases wrote stays usable, and what later ones write is left alone."""

import sqlite3
from contextlib import closing
from zipfile import ZipFile

import pytest
from alembic import command
from sqlalchemy import func, select, text, update

from fitserve.backup import contents
from fitserve.backup.restoring import restore_backup
from fitserve.registry.blobs import storing
from fitserve.registry.migrate import alembic_config, is_known, migrate, upgrade
from fitserve.registry.records import VersionRecord
from fitserve.registry.revision import begin_change
from fitserve.scoring import load
from fitserve.settings import Settings
from fitserve.storage import Store, digest_of
from tests.support.releases import (
    RELEASES,
    SETTINGS,
    check_answers,
    check_same,
    copy_data,
    read_questions,
)
from tests.support.server import Command, Server, refusal, succeeded

pytestmark = pytest.mark.one_backend

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def old(request, tmp_path_factory):
    """A service on a copy of a release's data folder, whose answers are checked first."""
    copy_data(request.param, folder := tmp_path_factory.mktemp("old"))
    with Server(folder, **SETTINGS) as server:
        server.release, server.settings = request.param, Settings(data_dir=folder / "fitserve-data")
        check_answers(server, request.param)
        yield server
        assert '"event": "fault"' not in server.output, server.output


def test_an_old_queued_job_ends_and_an_old_dataset_trains_again(old):
    (job,) = old.get("/jobs", model="queued")["items"]
    assert old.get(f"/jobs/{job['id']}", wait=100)["version"] == 1

    assert old.post("/models/claims/retrain", {"dataset": job["dataset"]}, wait=100)["version"] == 2

    first, second = (old.get(f"/models/claims/versions/{n}")["coefficients"] for n in (1, 2))
    assert [one["estimate"] for one in second] == pytest.approx([one["estimate"] for one in first])


def test_loaded_references_follow_a_new_version_and_its_deletion(old):
    def ask(reference):
        return old.http.post(f"/predict/{reference}", json=old.get("/predict/churn/example"))

    exported = (old.release / "churn.fitserve").read_bytes()
    assert ask("churn@latest").json()["version"] == 3
    succeeded(old.http.post("/models/churn/import", content=exported))
    assert [ask(one).json()["version"] for one in ("churn@latest", "churn@4")] == [4, 4]

    assert old.http.delete("/models/churn/versions/4").status_code == 204

    assert "no version 4" in refusal(ask("churn@4"), 404)
    assert [ask(one).json()["version"] for one in ("churn@latest", "churn@careful")] == [3, 2]


def test_an_old_exported_file_loads_and_imports(old):
    path = old.release / "churn.fitserve"
    asked = next(one for one in read_questions(old.release) if one["path"] == "/predict/churn@1")

    succeeded(old.http.post("/models/imported/import", content=path.read_bytes()))

    expected = {name: asked["answer"][name] for name in ("predictions", "probabilities")}
    check_same(old.post("/predict/imported", asked["body"]), expected, "imported")
    assert load(path).predict(asked["body"]["rows"]).predictions == expected["predictions"]


def test_an_old_installation_is_backed_up_while_it_serves(old, tmp_path):
    backup = Command(old.folder, "backup", tmp_path / "backup")

    assert backup.process.wait(60) == 0, backup.output
    assert (tmp_path / "backup").stat().st_mode & 0o777 == 0o600
    restore_backup(Settings(data_dir=tmp_path / "new"), tmp_path / "backup")
    stored = {path.name for path in (tmp_path / "new/store").iterdir()}
    assert stored >= {path.name for path in (old.release / "data/store").iterdir()}


def test_a_newer_artifact_is_refused_and_kept(old, tmp_path):
    succeeded(
        old.http.post("/models/newer/import", content=(old.release / "churn.fitserve").read_bytes())
    )
    with ZipFile(tmp_path / "artifact", "w") as archive:
        archive.writestr("manifest.json", '{"format_version": 1000, "other": []}')
    content, store = (tmp_path / "artifact").read_bytes(), Store(old.settings)
    with (
        contents.opened(old.settings) as (database, _),
        storing(database, store, {digest_of(content): content}),
        database.writing() as session,
    ):
        begin_change(session)
        newer = update(VersionRecord).filter_by(model="newer")
        session.execute(newer.values(artifact_blob=digest_of(content)))

    detail = refusal(old.http.post("/predict/newer", json={"rows": [{}]}), 503)

    assert "format 1000" in detail
    assert "Upgrade fitserve" in detail
    assert store.get(digest_of(content)) == content


@each_release
def test_old_rows_on_postgresql_migrate_to_the_records(release, tmp_path, postgres):
    assert is_known(release.name)
    with (
        contents.opened(Settings(data_dir=copy_data(release, tmp_path))) as (registry, log),
        contents.opened(Settings(data_dir=tmp_path, database_url=postgres.url)) as (database, _),
    ):
        upgrade(database, release.name)
        for file in (registry, log):
            with file.reading() as source, database.writing() as target:
                for table in contents.list_tables(contents.reflect(target)):
                    contents.copy_rows(source, target, table)

        for one in (registry, database):
            migrate(one)

        for one in (registry, database):
            with one.reading() as session:
                (config := alembic_config()).attributes["connection"] = session.connection()
                command.check(config)
                assert session.scalar(select(func.count()).select_from(VersionRecord)) == 6


def check_refused(folder, *arguments, **settings):
    refused = Command(folder, *arguments, **settings)
    assert refused.process.wait(60) == 1
    (line,) = refused.output.splitlines()
    assert "newer release" in line


@pytest.mark.parametrize(
    ("file", "arguments"),
    [("registry.db", ["worker"]), ("registry-predictions.db", ["serve", "--port", "0"])],
)
def test_a_newer_sqlite_file_is_refused_and_neither_file_changes(tmp_path, file, arguments):
    data = copy_data(RELEASES[0], tmp_path)
    with closing(sqlite3.connect(data / file)) as link, link:
        link.execute("UPDATE alembic_version SET version_num = '9999'")
    before = {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}

    check_refused(tmp_path, *arguments)

    assert {path: path.read_bytes() for path in data.rglob("*") if path.is_file()} == before


def test_a_newer_postgresql_database_is_refused_and_unchanged(tmp_path, postgres):
    with contents.opened(Settings(data_dir=tmp_path, database_url=postgres.url)) as (database, _):
        with database.writing() as session:
            session.execute(text("CREATE TABLE alembic_version AS SELECT '9999' AS version_num"))

        check_refused(tmp_path, "serve", "--port", "0", database_url=postgres.url)

        with database.reading() as session:
            tables = session.scalars(text("SELECT relname FROM pg_stat_user_tables")).all()
    assert tables == ["alembic_version"]
