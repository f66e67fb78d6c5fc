"""Each tenant's auditions of its judges."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "auditions",
        sa.Column("tenant", sa.Text, primary_key=True),
        sa.Column("judge", sa.Text, primary_key=True),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
