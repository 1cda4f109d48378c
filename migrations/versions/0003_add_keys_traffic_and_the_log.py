"""Add keys, traffic, rollback, and the log of served predictions."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)
JSON_OR_NULL = sa.JSON(none_as_null=True)


def upgrade() -> None:
    op.add_column("blobs", sa.Column("claims", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("key", sa.Text(), nullable=False, server_default="admin"))
    op.add_column("jobs", sa.Column("promotion_reason", sa.Text(), nullable=True))
    op.add_column("models", sa.Column("traffic", JSON_OR_NULL, nullable=True))
    op.add_column("aliases", sa.Column("threshold", sa.Double(), nullable=True))
    with op.batch_alter_table("alias_moves") as table:
        table.alter_column("version", existing_type=sa.Integer(), nullable=True)
        table.add_column(sa.Column("threshold", sa.Double(), nullable=True))
        table.add_column(sa.Column("kind", sa.Text(), nullable=False, server_default="move"))
        table.add_column(sa.Column("returns_to", sa.BigInteger(), nullable=True))
    op.create_table(
        "keys",
        sa.Column("serial", SERIAL, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("models", JSON_OR_NULL, nullable=True),
        sa.Column("rate_limit", sa.Double(), nullable=True),
        sa.Column("created_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("serial", name="pk_keys"),
        sa.UniqueConstraint("id", name="uq_keys_id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "dataset_owners",
        sa.Column("dataset", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("dataset", "key", name="pk_dataset_owners"),
        sa.ForeignKeyConstraint(
            ["dataset"], ["datasets.id"], name="fk_dataset_owners_dataset", ondelete="CASCADE"
        ),
    )
    op.create_table(
        "log_pages",
        sa.Column("serial", SERIAL, nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("first_at", TIME, nullable=False),
        sa.Column("last_at", TIME, nullable=False),
        sa.Column("rows", sa.BigInteger(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("serial", name="pk_log_pages"),
    )
    op.create_index(
        "ix_log_pages_model_version_serial", "log_pages", ["model", "version", "serial"]
    )
    op.create_index("ix_log_pages_last_at", "log_pages", ["last_at"])
    op.create_table(
        "log_slots",
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("starts_at", TIME, nullable=False),
        sa.Column("dropped", sa.BigInteger(), nullable=False),
        sa.Column("unshadowed", sa.BigInteger(), nullable=False),
        sa.Column("counts", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("model", "version", "starts_at", name="pk_log_slots"),
    )
    op.create_index("ix_log_slots_starts_at", "log_slots", ["starts_at"])
