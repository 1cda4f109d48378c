"""Alembic's entry point. `fitserve migrate` passes a connection; `alembic` opens its own."""

from alembic import context
from sqlalchemy import Connection

from fitserve.registry.database import Database
from fitserve.registry.records import Record
from fitserve.settings import Settings


def is_ours(name: str | None, kind: str, _: object) -> bool:
    # On SQLite the queue's tables sit beside ours, and autogenerate would propose dropping them.
    return kind != "table" or name in Record.metadata.tables


def run(connection: Connection) -> None:
    context.configure(
        connection, target_metadata=Record.metadata, include_name=is_ours, render_as_batch=True
    )
    with context.begin_transaction():
        context.run_migrations()


if given := context.config.attributes.get("connection"):
    run(given)
else:
    with Database(Settings()).writing() as session:
        run(session.connection())
