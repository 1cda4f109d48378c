"""Let a job be a batch prediction, which ends in a dataset."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("kind", sa.Text(), nullable=False, server_default="train"))
    op.add_column("jobs", sa.Column("result", sa.Text(), nullable=True))
