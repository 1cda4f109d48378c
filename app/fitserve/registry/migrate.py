"""Brings the database up to date."""

import fcntl
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from dbos import DBOS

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
    _upgrade(database)
    if database.is_sqlite:
        _upgrade(log := Database(database.settings, for_log=True))
        log.engine.dispose()
    DBOS.migrate(database.url)


def _upgrade(database: Database) -> None:
    config = alembic_config()
    if database.is_sqlite:
        # SQLite refuses at once, without waiting, a switch to WAL that meets another.
        with (
            Path(f"{database.engine.url.database}.lock").open("w") as turn,
            database.reading() as session,
        ):
            fcntl.flock(turn, fcntl.LOCK_EX)
            # The file shrinks when rows are deleted. This takes effect only on a new one.
            session.connection().exec_driver_sql("PRAGMA auto_vacuum=FULL")
            session.connection().exec_driver_sql("PRAGMA journal_mode=WAL")
    with database.writing() as session:
        take_lock(session, "migration")
        connection = config.attributes["connection"] = session.connection()
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        if MigrationContext.configure(connection).get_current_revision() not in {None, *known}:
            raise Unavailable("A newer release of fitserve wrote this database. Upgrade fitserve.")
        command.upgrade(config, "head")
