"""Loads a backup into an empty installation, whose service may be running."""

from datetime import datetime
from pathlib import Path

from sqlalchemy import Table, func, inspect, select, text
from sqlalchemy.orm import Session

from fitserve.backup import contents
from fitserve.backup.reading import Backup, open_backup
from fitserve.errors import Conflict
from fitserve.registry.blobs import pausing_sweeps
from fitserve.registry.database import Database, insert_into
from fitserve.registry.migrate import get_schema, migrate
from fitserve.registry.queue import Queue
from fitserve.registry.records import BlobRecord, Record, is_in_log
from fitserve.registry.revision import begin_change
from fitserve.settings import Settings
from fitserve.storage import Store

_BLOBS = Record.metadata.tables[BlobRecord.__tablename__]
_TABLES = [one for one in contents.list_tables(Record.metadata) if one is not _BLOBS]


def restore_backup(settings: Settings, path: Path) -> datetime:
    """Return when the backup was taken. One that fails leaves the installation empty."""
    with contents.opened(settings) as (database, log):
        with database.reading() as session:
            get_schema(session)
            _check_empty(session)
        with open_backup(path, settings) as backup:
            migrate(database)
            with pausing_sweeps(database):
                _load_blobs(backup, database, Store(settings))
                _load_rows(backup, database, log)
            return backup.manifest.created_at


def _check_empty(session: Session) -> None:
    """Without versions and datasets, what the log and the store hold is only left over."""
    present = inspect(session.connection()).get_table_names()
    counts = {
        table.name: session.scalar(select(func.count()).select_from(table))
        for table in _TABLES
        if table.name in present and not is_in_log(table)
    }
    if held := ", ".join(f"{name}: {count:,}" for name, count in counts.items() if count):
        raise Conflict(
            f"This installation is not empty ({held}), and a restore replaces nothing. Give "
            "FITSERVE_DATA_DIR a new folder, or FITSERVE_DATABASE_URL a new database."
        )


def _load_blobs(backup: Backup, database: Database, store: Store) -> None:
    # Their rows come first, so that a sweep finds what a failed restore has left.
    with backup.rows.reading() as source, database.writing() as session:
        for rows in contents.read_rows(source, _BLOBS):
            session.execute(insert_into(session, BlobRecord).on_conflict_do_nothing(), rows)
    for digest in backup.digests:
        with database.settings.scratch_file() as path:
            backup.extract_blob(digest, path)
            store.put(digest, path)


def _load_rows(backup: Backup, database: Database, log: Database) -> None:
    # The log commits first, so that the restore is whole once the registry has committed.
    with (
        backup.rows.reading() as source,
        contents.both(Database.writing, database, log) as (session, log_session),
    ):
        if not database.is_sqlite:
            names = ", ".join(f'"{table.name}"' for table in _TABLES)
            session.execute(text(f"LOCK TABLE {names} IN EXCLUSIVE MODE"))
        _check_empty(session)
        for table in _TABLES:
            target = log_session if is_in_log(table) else session
            target.execute(table.delete())
            contents.copy_rows(source, target, table)
            if not database.is_sqlite:
                _catch_up(session, table)
        Queue(database).add_unfinished(session)
        begin_change(session)


def _catch_up(session: Session, table: Table) -> None:
    """Tell PostgreSQL of the serials and the rows that it did not see come one by one."""
    if (serial := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, serial.name)
        session.execute(select(func.setval(sequence, func.max(serial))))
    session.execute(text(f'ANALYZE "{table.name}"'))
