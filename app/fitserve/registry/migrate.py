"""Brings the database up to date."""

import fcntl
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from dbos import DBOS
from sqlalchemy.orm import Session

from fitserve.errors import Unavailable
from fitserve.registry.database import Database, take_lock


def alembic_config() -> Config:
    # The wheel carries the scripts inside the package; a checkout has them at its root.
    package = Path(__file__).parents[1]
    root = package if (package / "migrations").is_dir() else package.parents[1]
    config = Config()
    config.set_main_option("script_location", str(root / "migrations").replace("%", "%%"))
    return config


def migrate(database: Database) -> None:
    """Upgrade fitserve's tables and the queue's. Processes that start together take turns."""
    log = Database(database.settings, for_log=True)
    files = [database, log] if database.is_sqlite else [database]
    try:
        # If either file is too new, neither may change.
        for one in files:
            with one.reading() as session:
                get_schema(session)
        for one in files:
            if one.is_sqlite:
                _set_up_file(one)
            upgrade(one)
    finally:
        log.engine.dispose()
    DBOS.migrate(database.url)


def upgrade(database: Database, schema: str = "head") -> None:
    """Bring fitserve's own tables to a revision."""
    config = alembic_config()
    with database.writing() as session:
        take_lock(session, "migration")
        get_schema(session)
        config.attributes["connection"] = session.connection()
        command.upgrade(config, schema)


def get_schema(session: Session) -> str | None:
    """Return the tables' revision, or None if there are none. Refuse one that is too new."""
    schema = MigrationContext.configure(session.connection()).get_current_revision()
    if schema and not is_known(schema):
        raise Unavailable("A newer release of fitserve wrote this database. Upgrade fitserve.")
    return schema


def is_known(schema: str) -> bool:
    scripts = ScriptDirectory.from_config(alembic_config()).walk_revisions()
    return any(script.revision == schema for script in scripts)


def _set_up_file(database: Database) -> None:
    # SQLite refuses at once, without waiting, a switch to WAL that meets another.
    with (
        Path(f"{database.engine.url.database}.lock").open("w") as turn,
        database.reading() as session,
    ):
        fcntl.flock(turn, fcntl.LOCK_EX)
        # The file shrinks when rows are deleted. This takes effect only on a new one.
        session.connection().exec_driver_sql("PRAGMA auto_vacuum=FULL")
        session.connection().exec_driver_sql("PRAGMA journal_mode=WAL")
