"""Index what the lists filter by, in the order that they are paged in."""

from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.drop_index("ix_jobs_model", "jobs")
    op.drop_index("ix_jobs_status", "jobs")
    op.create_index("ix_jobs_model_serial", "jobs", ["model", "serial"])
    op.create_index("ix_jobs_status_serial", "jobs", ["status", "serial"])
    op.create_index("ix_jobs_model_status_serial", "jobs", ["model", "status", "serial"])
    op.create_index(
        "ix_alias_moves_model_alias_serial", "alias_moves", ["model", "alias", "serial"]
    )
    op.create_index("ix_dataset_owners_key_dataset", "dataset_owners", ["key", "dataset"])
