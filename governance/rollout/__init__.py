"""The migration from PostgreSQL to Iceberg, as kinds of decision."""

from governance.rollout import (
    declare,
    flags,
    mending,
    port_canaries,
    ports,
    promotion,
    set_phase,
    sql_engine,
)

__all__ = [
    "declare",
    "flags",
    "mending",
    "port_canaries",
    "ports",
    "promotion",
    "set_phase",
    "sql_engine",
]
