"""Let exhibits be corrected and come in archives, cases be annotated, and models remember what they have scored."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _rebuild_exhibits()
    op.add_column("cases", sa.Column("closed", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_table(
        "notes",
        sa.Column("id", sa.String(24), nullable=False),
        sa.Column("case_id", sa.String(24), nullable=False),
        sa.Column("written_by", sa.String(), nullable=False),
        sa.Column("text", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["case_id"], ["cases.id"], name="fk_notes_case_id"),
        sa.PrimaryKeyConstraint("id", name="pk_notes"),
    )
    op.create_index("ix_notes_case_id", "notes", ["case_id"])

    op.add_column("attempts", sa.Column("is_guarded", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("attempts", sa.Column("changes", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("attempts", sa.Column("details_file", sa.String(64)))
    op.add_column("attempts", sa.Column("question_file", sa.String(64)))
    op.add_column("attempts", sa.Column("turn", sa.Integer()))
    op.create_index("ix_attempts_turn", "attempts", ["turn"])
    op.execute(
        "UPDATE attempts SET turn = ordered.turn FROM (SELECT id, row_number() OVER (ORDER BY created_at, id) AS turn"
        " FROM attempts WHERE status = 'ready') AS ordered WHERE ordered.id = attempts.id"
    )

    # Why an order failed was not kept, so each is taken to have drawn all of its 3 keys.
    op.add_column("copies", sa.Column("rejected_keys", sa.Integer(), nullable=False, server_default="0"))
    op.execute(
        "UPDATE copies SET rejected_keys = 3 * (SELECT count(*) - CASE WHEN copies.status = 'failed' THEN 0 ELSE 1 END"
        ' FROM journal WHERE subject_id = copies.id AND content LIKE \'{"action"_"copy ordered"%\')'
        ' WHERE id IN (SELECT subject_id FROM journal WHERE content LIKE \'{"action"_"copy ordered"%\')'
    )


def _rebuild_exhibits() -> None:
    """Its primary key changes, and nothing refers to it."""
    op.execute("CREATE TABLE earlier_exhibits AS SELECT * FROM exhibits")
    op.drop_table("exhibits")
    op.create_table(
        "exhibits",
        sa.Column("case_id", sa.String(24), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("since", sa.Integer(), nullable=False),
        sa.Column("until", sa.Integer()),
        sa.Column("file_name", sa.String(), nullable=False),
        sa.Column("sha256", sa.String(64), nullable=False),
        sa.Column("file", sa.String(64), nullable=False),
        sa.Column("member", sa.Integer()),
        sa.Column("original_sha256", sa.String(64)),
        sa.Column("true_label", sa.Integer()),
        sa.Column("attacked_label", sa.Integer()),
        sa.Column("found_at", sa.String(24)),
        sa.Column("box", sa.JSON()),
        sa.Column("resized", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["case_id"], ["cases.id"], name="fk_exhibits_case_id"),
        sa.PrimaryKeyConstraint("case_id", "number", "since", name="pk_exhibits"),
    )
    kept = "case_id, number, file_name, sha256, original_sha256, true_label, attacked_label, resized"
    op.execute(
        f"INSERT INTO exhibits ({kept}, file, since) SELECT {kept}, sha256, (SELECT min(attempts.number) FROM attempts"
        " WHERE attempts.case_id = earlier.case_id AND exhibit_count >= earlier.number)"
        " FROM earlier_exhibits AS earlier"
    )
    op.drop_table("earlier_exhibits")
