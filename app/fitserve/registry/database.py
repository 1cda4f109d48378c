"""Connections, transactions and paging, alike on SQLite and PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from zlib import crc32

import orjson
from sqlalchemy import (
    URL,
    BigInteger,
    Select,
    create_engine,
    event,
    exc,
    func,
    literal,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import InstrumentedAttribute, Session

from fitserve.errors import InvalidRequest, OutOfReach
from fitserve.registry.records import Record
from fitserve.settings import Settings

PAGE_SIZE = 100
# Without the last four, a query to a machine that has vanished would wait for hours.
_POSTGRESQL_OPTIONS = {"connect_timeout": 5, "tcp_user_timeout": 10_000}
_POSTGRESQL_OPTIONS |= {"keepalives_idle": 5, "keepalives_interval": 2, "keepalives_count": 3}
IDLE_WRITER_SECONDS = 15
_OUTAGES = exc.OperationalError, exc.InterfaceError, exc.TimeoutError


class Database:
    def __init__(self, settings: Settings, *, for_log: bool = False) -> None:
        """SQLite has one writer, so there the log has a file of its own, with the same tables."""
        self.settings = settings
        if settings.database_url:
            url = make_url(settings.database_url)
        else:
            url = URL.create("sqlite", database=str(settings.folder() / "registry.db"))
        self.is_sqlite = url.drivername == "sqlite"
        if not self.is_sqlite:
            url = url.set(drivername="postgresql+psycopg")
        elif for_log:
            url = url.set(database=f"{str(url.database).removesuffix('.db')}-predictions.db")
        self.url = url.render_as_string(hide_password=False)
        # SQLAlchemy would put these before the URL's own options.
        defaults = {"timeout": 30} if self.is_sqlite else _POSTGRESQL_OPTIONS
        self.connect_args = {name: defaults[name] for name in defaults if name not in url.query}
        self.engine = create_engine(
            url,
            connect_args=self.connect_args,
            pool_pre_ping=not self.is_sqlite,
            hide_parameters=True,
            json_serializer=lambda value: orjson.dumps(value).decode(),
            json_deserializer=orjson.loads,
        )
        if self.is_sqlite:
            event.listen(
                self.engine, "connect", lambda link, _: link.execute("PRAGMA foreign_keys=ON")
            )

    @contextmanager
    def reading(self) -> Iterator[Session]:
        try:
            with Session(self.engine, expire_on_commit=False) as session:
                yield session
        except exc.SQLAlchemyError as error:
            if isinstance(error, _OUTAGES) or getattr(error, "connection_invalidated", False):
                raise OutOfReach(
                    "The database is out of reach or full. Try again shortly."
                ) from error
            raise

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """A transaction, committed if the block ends without an exception."""
        with self.reading() as session, session.begin():
            if self.is_sqlite:
                # SQLite would take its lock at the first write, after our reads had gone stale.
                session.connection().exec_driver_sql("BEGIN IMMEDIATE")
            else:
                # A process that is paused in mid-transaction must not keep its locks.
                setting = f"idle_in_transaction_session_timeout = '{IDLE_WRITER_SECONDS}s'"
                session.connection().exec_driver_sql(f"SET LOCAL {setting}")
            yield session


def insert_into(session: Session, record: type[Record]) -> sqlite.Insert | postgresql.Insert:
    """Begin an insert that can say what to do on a conflict."""
    return (sqlite if session.get_bind().dialect.name == "sqlite" else postgresql).insert(record)


def take_lock(session: Session, name: str) -> None:
    """Wait for other writers that took this name. On SQLite every writer is alone already."""
    if session.get_bind().dialect.name != "sqlite":
        session.execute(select(func.pg_advisory_xact_lock(crc32(f"fitserve {name}".encode()))))


def upsert(session: Session, record: type[Record], key: dict[str, Any], **values: Any) -> None:
    """Insert a row, or update the one that has this key."""
    statement = insert_into(session, record).values(**key, **values)
    session.execute(statement.on_conflict_do_update(index_elements=[*key], set_=values))


def page(
    session: Session, query: Select[Any], key: InstrumentedAttribute[Any], cursor: str | None
) -> tuple[list[Any], str | None]:
    """Return one page and the next cursor: names in their order, numbers from the highest."""
    is_number = key.type.python_type is int
    if cursor is not None:
        if is_number and not (cursor.isdecimal() and len(cursor) < 19):
            raise InvalidRequest("`cursor` must be the `next` of an earlier page of this list.")
        query = query.where(key < literal(int(cursor), BigInteger) if is_number else key > cursor)
    records = session.scalars(query.order_by(key.desc() if is_number else key).limit(PAGE_SIZE + 1))
    found = list(records)
    last = str(getattr(found[PAGE_SIZE - 1], key.key)) if len(found) > PAGE_SIZE else None
    return found[:PAGE_SIZE], last
