"""What a backup holds: a zip of a manifest, the rows as one SQLite file, and the blobs.

The rows have the tables that the migrations make, so the same migrations bring an old backup up
to date, apart from any installation.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import JSON, URL, DateTime, LargeBinary, MetaData, Table, event, select
from sqlalchemy.orm import Session

from fitserve.registry.blobs import find_uses
from fitserve.registry.database import Database
from fitserve.registry.records import (
    RevisionRecord,
    SessionRecord,
    UtcTime,
    VacancyRecord,
    WorkerRecord,
)
from fitserve.settings import Settings

FORMAT_VERSION = 1
MANIFEST, ROWS, BLOBS = "manifest.json", "registry.db", "blobs/"
OF_PROCESSES = {
    one.__tablename__ for one in (RevisionRecord, SessionRecord, VacancyRecord, WorkerRecord)
}
"""The tables that are about an installation's running processes, and stay with it."""
_ROWS_AT_ONCE, _BINARY_ROWS_AT_ONCE = 200, 8


class Manifest(msgspec.Struct):
    format_version: int
    schema: str
    """The revision of the tables."""
    created_at: datetime


@contextmanager
def opened(settings: Settings) -> Iterator[tuple[Database, Database]]:
    """An installation's registry and its log."""
    databases = Database(settings), Database(settings, for_log=True)
    try:
        yield databases
    finally:
        for database in databases:
            database.engine.dispose()


@contextmanager
def both(
    begin: Callable[[Database], AbstractContextManager[Session]], outer: Database, inner: Database
) -> Iterator[tuple[Session, Session]]:
    """A transaction in each of SQLite's two files, or else one that stands for both."""
    with begin(outer) as first, begin(inner) if inner.is_sqlite else nullcontext(first) as second:
        yield first, second


@contextmanager
def scratch_database(settings: Settings) -> Iterator[tuple[Database, Path]]:
    """A SQLite database that is yet to be written, and the path of its file."""
    with settings.scratch_file() as path:
        url = URL.create("sqlite", database=str(path)).render_as_string()
        database = Database(settings.model_copy(update={"database_url": url}))
        try:
            yield database, path
        finally:
            database.engine.dispose()


def reflect(session: Session) -> MetaData:
    """Return the tables as the migrations made them, which may be older than the records."""
    metadata = MetaData()

    @event.listens_for(metadata, "column_reflect")
    def match_records(_inspector: object, _table: object, column: dict[str, Any]) -> None:
        if isinstance(column["type"], DateTime):
            column["type"] = UtcTime()
        elif isinstance(column["type"], JSON):
            column["type"] = JSON(none_as_null=column["nullable"])

    metadata.reflect(session.connection(), only=lambda name, _: name != "alembic_version")
    return metadata


def list_tables(metadata: MetaData) -> list[Table]:
    """Return the tables to copy, each after those that it refers to."""
    return [table for table in metadata.sorted_tables if table.name not in OF_PROCESSES]


def read_rows(session: Session, table: Table) -> Iterator[list[dict[str, Any]]]:
    """Yield a table's rows, a few at a time."""
    is_binary = any(isinstance(column.type, LargeBinary) for column in table.columns)
    options = {"yield_per": _BINARY_ROWS_AT_ONCE if is_binary else _ROWS_AT_ONCE}
    with session.execute(select(table), execution_options=options) as found:
        names = list(found.keys())
        for rows in found.partitions():
            yield [dict(zip(names, row, strict=True)) for row in rows]


def copy_rows(source: Session, target: Session, table: Table) -> None:
    for rows in read_rows(source, table):
        target.execute(table.insert(), rows)


def list_blobs(session: Session, metadata: MetaData) -> dict[str, str]:
    """Return the digests that rows name, each with words for one of those rows."""
    blobs = {}
    for use in find_uses(metadata):
        table = use.table
        keys = [table.c.id] if "id" in table.c else table.primary_key
        for digest, *key in session.execute(select(use, *keys)):
            blobs[digest] = f"{table.name.removesuffix('s')} {'@'.join(map(str, key))}"
    return blobs
