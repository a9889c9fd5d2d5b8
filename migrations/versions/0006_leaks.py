"""Let a case be about a leaked model."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("cases", sa.Column("kind", sa.String(), nullable=False, server_default="images"))
    op.add_column("cases", sa.Column("probe_count", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("cases", sa.Column("is_uncropped", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("cases", sa.Column("probes_file", sa.String(64)))
