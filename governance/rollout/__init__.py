"""The migration from PostgreSQL to Iceberg, as kinds of decision."""

from governance.rollout import declare, set_phase

__all__ = ["declare", "set_phase"]
