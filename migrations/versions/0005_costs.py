"""Keep what marking costs a model and each copy on clean, noisy and compressed samples."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for table in ("models", "copies"):
        op.add_column(table, sa.Column("costs", sa.JSON(), nullable=False, server_default="{}"))
