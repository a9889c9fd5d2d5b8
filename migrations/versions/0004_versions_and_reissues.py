"""Let models have versions and formats, copies be reissued, records be retired, and the signing key be replaced."""

import sqlalchemy as sa
from alembic import op

from taggant.text import name_key

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("models", sa.Column("line_id", sa.String(24), nullable=False, server_default=""))
    op.execute("UPDATE models SET line_id = id")
    op.create_index("ix_models_line_id", "models", ["line_id"])
    op.add_column("models", sa.Column("version", sa.Integer(), nullable=False, server_default="1"))
    op.add_column("models", sa.Column("formats", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("models", sa.Column("companions", sa.JSON(), nullable=False, server_default="{}"))
    op.add_column("buyers", sa.Column("external_id", sa.String()))
    op.create_index("ix_buyers_external_id", "buyers", ["external_id"], unique=True)
    op.add_column("buyers", sa.Column("added_by", sa.String()))
    for table in ("models", "buyers"):
        op.add_column(table, sa.Column("retired", sa.Boolean(), nullable=False, server_default=sa.false()))
        _forget_invisible_letters(table)
    op.add_column("signing_keys", sa.Column("successions", sa.JSON(), nullable=False, server_default="[]"))

    op.add_column("copies", sa.Column("issue", sa.Integer(), nullable=False, server_default="1"))
    op.add_column("copies", sa.Column("replaced_at", sa.DateTime()))
    _allow_reissues()
    op.create_table(
        "extra_files",
        sa.Column("copy_id", sa.String(24), nullable=False),
        sa.Column("format", sa.String(), nullable=False),
        sa.Column("sha256", sa.String(64), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["copy_id"], ["copies.id"], name="fk_extra_files_copy_id"),
        sa.PrimaryKeyConstraint("copy_id", "format", name="pk_extra_files"),
    )


def _forget_invisible_letters(name: str) -> None:
    """Twins that exist already keep their keys, so each is still found by its exact name."""
    table, connection = sa.table(name, sa.column("name_key")), op.get_bind()
    keys = set(connection.scalars(sa.select(table.c.name_key)))
    for old in sorted(keys):
        if (new := name_key(old)) and new not in keys:
            keys.add(new)
            connection.execute(table.update().where(table.c.name_key == old).values(name_key=new))


def _allow_reissues() -> None:
    # SQLite must build the table again, and secrets refer to it. They are checked once its rows are back.
    if is_sqlite := op.get_bind().dialect.name == "sqlite":
        op.execute("PRAGMA defer_foreign_keys = ON")
        op.execute("CREATE TABLE earlier_copies AS SELECT * FROM copies")
        op.execute("DELETE FROM copies")
    with op.batch_alter_table("copies") as copies:
        copies.drop_constraint("uq_copies_model_id_buyer_id")
        copies.create_unique_constraint("uq_copies_model_id_buyer_id_issue", ["model_id", "buyer_id", "issue"])
    if is_sqlite:
        op.execute("INSERT INTO copies SELECT * FROM earlier_copies")
        op.drop_table("earlier_copies")
