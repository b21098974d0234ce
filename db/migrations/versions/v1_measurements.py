"""Programs, targets, schedules and their measurements."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    _create_keyed(
        "programs",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("signature", sa.Text, nullable=False),
        sa.Column("definition", sa.Text, nullable=False),
    )
    _create_keyed(
        "targets",
        sa.Column("cpu", sa.Text, nullable=False),
        sa.Column("threads", sa.Integer, nullable=False),
        sa.Column("definition", sa.Text, nullable=False),
    )
    _create_keyed("schedules", sa.Column("definition", sa.Text, nullable=False))
    _create_keyed(
        "measurements",
        _reference("measurements", "program"),
        _reference("measurements", "target"),
        _reference("measurements", "schedule"),
        sa.Column("codegen_version", sa.Integer, nullable=False),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("role", sa.String(32), nullable=False),
        sa.Column("run", sa.Text, nullable=False),
        sa.Column("time", sa.DateTime, nullable=False),
        sa.Column("seconds", sa.Double),
        sa.Column("reference", sa.Double),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("timings", sa.Text, nullable=False),
    )
    comparable = ["program_id", "target_id", "codegen_version"]
    op.create_index("ix_measurements_role", "measurements", [*comparable, "role", "time"])
    op.create_index("ix_measurements_seconds", "measurements", [*comparable, "seconds"])
    op.create_index("ix_measurements_program", "measurements", ["program_id", "time"])
    op.create_index("ix_measurements_time", "measurements", ["time"])
    op.create_table(
        "timed_kernels",
        _reference("timed_kernels", "measurement", ondelete="CASCADE"),
        sa.Column("kernel", sa.String(64), nullable=False),
        sa.Column("target_id", _ID, nullable=False),
        sa.Column("codegen_version", sa.Integer, nullable=False),
        sa.Column("time", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("measurement_id", "kernel", name="pk_timed_kernels"),
    )
    op.create_index(
        "ix_timed_kernels_newest",
        "timed_kernels",
        ["kernel", "target_id", "codegen_version", "time", "measurement_id"],
    )


def _create_keyed(table: str, *columns: sa.schema.SchemaItem) -> None:
    op.create_table(
        table,
        sa.Column("id", _ID, nullable=False),
        sa.Column("key", sa.String(64), nullable=False),
        *columns,
        sa.PrimaryKeyConstraint("id", name=f"pk_{table}"),
        sa.UniqueConstraint("key", name=f"uq_{table}_key"),
    )


def _reference(table: str, thing: str, ondelete: str | None = None) -> sa.Column[int]:
    key = sa.ForeignKey(f"{thing}s.id", name=f"fk_{table}_{thing}_id", ondelete=ondelete)
    return sa.Column(f"{thing}_id", _ID, key, nullable=False)
