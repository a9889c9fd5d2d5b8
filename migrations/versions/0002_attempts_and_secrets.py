"""Call attempts, secrets and tries by those names, and record scorings and partial downloads."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _rename_table("tracers", "secrets", ["pk_{}", "fk_{}_copy_id"])
    _rename_table("findings", "attempts", ["pk_{}", "fk_{}_case_id"])
    op.alter_column("jobs", "attempts", new_column_name="tries")
    op.alter_column("attempts", "attempt", new_column_name="number")
    with op.batch_alter_table("attempts") as attempts:
        attempts.drop_constraint("uq_findings_case_id_attempt")
        attempts.create_unique_constraint("uq_attempts_case_id_number", ["case_id", "number"])
    op.add_column("attempts", sa.Column("scoring", sa.Integer()))
    op.execute("UPDATE attempts SET scoring = 1 WHERE status = 'ready'")
    op.add_column("attempts", sa.Column("unconfirmed", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("copies", sa.Column("sent_spans", sa.JSON(), nullable=False, server_default="{}"))
    op.add_column("copies", sa.Column("downloads_unknown", sa.Boolean(), nullable=False, server_default=sa.false()))


def _rename_table(old: str, new: str, constraints: list[str]) -> None:
    """Constraints are named after their table, and later migrations must find them alike in both databases."""
    op.rename_table(old, new)
    if op.get_bind().dialect.name == "postgresql":
        for name in constraints:
            op.execute(f"ALTER TABLE {new} RENAME CONSTRAINT {name.format(old)} TO {name.format(new)}")
        return
    table = sa.Table(new, sa.MetaData(), autoload_with=op.get_bind())
    renamed = {name.format(old): name.format(new) for name in constraints}
    for constraint in table.constraints:
        constraint.name = renamed.get(str(constraint.name), constraint.name)
    with op.batch_alter_table(new, copy_from=table, recreate="always"):
        pass
