"""The summaries of nights, and indexes that find unused schedules and failures."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "nights",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("key", sa.String(64), nullable=False),
        sa.Column("suite", sa.Text, nullable=False),
        sa.Column("time", sa.DateTime, nullable=False),
        sa.Column("definition", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_nights"),
        sa.UniqueConstraint("key", name="uq_nights_key"),
    )
    op.create_index("ix_measurements_schedule", "measurements", ["schedule_id"])
    failed = sa.text("seconds IS NULL")
    op.create_index(
        "ix_measurements_failed",
        "measurements",
        ["time"],
        sqlite_where=failed,
        postgresql_where=failed,
    )
