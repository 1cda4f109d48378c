"""Writes a backup. It changes nothing in the installation, and holds up none of its writers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile

import msgspec
from sqlalchemy.orm import Session

from fitserve.backup import contents
from fitserve.errors import Conflict, NotFound, Unavailable
from fitserve.registry.blobs import pausing_sweeps
from fitserve.registry.database import Database
from fitserve.registry.migrate import get_schema, upgrade
from fitserve.registry.records import is_in_log, now
from fitserve.settings import Settings
from fitserve.storage import Store, digest_of, sync

_NO_INSTALLATION = (
    "There is no installation here. Give FITSERVE_DATA_DIR and FITSERVE_DATABASE_URL the values "
    "that the service has."
)


def write_backup(settings: Settings, path: Path) -> None:
    if path.exists():
        raise Conflict(f"{path} exists already. Name a new file.")
    if not path.parent.is_dir():
        raise NotFound(f"There is no folder {path.parent}.")
    if not (settings.database_url or settings.data_dir.exists()):
        raise NotFound(_NO_INSTALLATION)
    with (
        contents.opened(settings) as (database, log),
        pausing_sweeps(database),
        _appearing_whole(path) as draft,
        ZipFile(draft, "w", strict_timestamps=False) as archive,
    ):
        with contents.scratch_database(settings) as (copy, rows):
            manifest, blobs = _copy_tables(database, log, copy)
            archive.writestr(contents.MANIFEST, msgspec.json.encode(manifest))
            archive.write(rows, contents.ROWS, ZIP_DEFLATED, compresslevel=1)
        store = Store(settings)
        for digest, owner in blobs.items():
            try:
                with store.as_file(digest) as blob:
                    if digest_of(blob) != digest:
                        raise Unavailable("It is damaged. Replace it, or delete what it is for.")
                    archive.write(blob, contents.BLOBS + digest)
            except Unavailable as error:
                raise Unavailable(f"Cannot copy the file {digest}, of {owner}. {error}") from error


def _copy_tables(
    database: Database, log: Database, copy: Database
) -> tuple[contents.Manifest, dict[str, str]]:
    # The log's moment comes first, so that it has nothing of a version that is yet to be made.
    with contents.both(_snapshot, log, database) as (log_session, session):
        if not (schema := get_schema(session)):
            raise NotFound(_NO_INSTALLATION)
        manifest = contents.Manifest(contents.FORMAT_VERSION, schema, now())
        upgrade(copy, schema)
        with copy.writing() as target:
            metadata = contents.reflect(target)
            for table in contents.list_tables(metadata):
                source = log_session if is_in_log(table) else session
                contents.copy_rows(source, target, table)
            return manifest, contents.list_blobs(target, metadata)


@contextmanager
def _snapshot(database: Database) -> Iterator[Session]:
    """A session that goes on seeing the database as it is now."""
    with database.reading() as session:
        if database.is_sqlite:
            session.connection().exec_driver_sql("BEGIN")
        else:
            session.connection(execution_options={"isolation_level": "REPEATABLE READ"})
        # The first read fixes the moment.
        get_schema(session)
        yield session


@contextmanager
def _appearing_whole(path: Path) -> Iterator[Path]:
    """A private file, which moves to the path once the block has ended and it is on the disk."""
    with TemporaryDirectory(dir=path.parent, prefix=".fitserve-", suffix=".partial") as folder:
        (draft := Path(folder, "backup")).touch(mode=0o600)
        yield draft
        sync(draft)
        draft.rename(path)
    sync(path.parent)
