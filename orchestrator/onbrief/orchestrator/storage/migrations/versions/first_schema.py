"""Runs, their events and labels, tenants' spending, and the replicas that are alive."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _key(name: str, kind: Any = sa.Text) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def upgrade() -> None:
    op.create_table(
        "runs",
        _key("id"),
        _required("tenant", sa.Text),
        _required("created", sa.BigInteger),
        sa.Column("request_id", sa.Text),
        _required("fingerprint", sa.Text),
        _required("snapshot", sa.LargeBinary),
        sa.Column("finished_at", sa.Double),
        sa.Column("owner", sa.Text),
        _required("attempt", sa.Integer),
        _required("writes", sa.BigInteger),
        _required("starts", sa.Integer),
        sa.Column("day", sa.Text),
    )
    op.create_index("runs_by_age", "runs", ["tenant", "created", "id"])
    op.create_index("runs_by_request", "runs", ["tenant", "request_id"], unique=True)
    op.create_index("runs_by_end", "runs", ["finished_at", "tenant"])
    op.create_table("requests", _key("run_id"), _required("body", sa.LargeBinary))
    op.create_table(
        "events", _key("run_id"), _key("number", sa.Integer), _required("body", sa.LargeBinary)
    )
    op.create_table(
        "labels",
        _key("run_id"),
        _key("key"),
        _required("value", sa.Text),
        _required("tenant", sa.Text),
        _required("created", sa.BigInteger),
    )
    op.create_index("labels_by_age", "labels", ["tenant", "key", "value", "created", "run_id"])
    op.create_table(
        "spending",
        _key("tenant"),
        _key("day"),
        *(_required(name, sa.BigInteger) for name in ("images", "judge_calls", "llm_tokens")),
        _required("cost", sa.Double),
    )
    op.create_table("replicas", _key("id"), _required("seen_at", sa.Double))
    op.create_table("sweeps", _key("run_id"), _required("due_at", sa.Double))
    op.create_table("switches", _key("name"), _required("is_on", sa.Boolean))
