"""The owner's tables, as PostgreSQL describes them now."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from governance.estate.quoting import identifier
from governance.refusals import EstateUnreachable, Invalid

Session = psycopg.Connection[Any]
Address = dict[str, Any]

SAMPLE = 50_000

_COLUMNS = """
    SELECT n.nspname, c.relname, a.attname, format_type(a.atttypid, NULL),
           CASE WHEN b.typtype = 'e' THEN 'enum' ELSE b.typname::text END,
           a.attnotnull OR t.typnotnull,
           a.atthasdef OR a.attidentity <> '' OR t.typdefault IS NOT NULL,
           a.attgenerated <> '',
           ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = b.oid)
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    JOIN pg_type t ON t.oid = a.atttypid
    JOIN pg_type b ON b.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
    WHERE c.relkind IN ('r', 'p', 'v') AND NOT c.relispartition
      AND n.nspname !~ '^pg_' AND n.nspname NOT IN ('information_schema', 'carbon')
    ORDER BY 1, 2, a.attnum
"""
_ACCESS = """
    SELECT row_security_active(c.oid), ARRAY(
        SELECT each FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) each
        WHERE has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, each)
    )
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = %s AND c.relname = %s
"""


@dataclass(frozen=True)
class LiveColumn:
    name: str
    type: str  # As PostgreSQL writes it in SQL.
    base: str  # What a domain stands for, or `enum`.
    not_null: bool
    has_default: bool
    generated: bool
    labels: list[str]


@dataclass(frozen=True)
class LiveTable:
    schema: str
    name: str
    columns: dict[str, LiveColumn]

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"

    @property
    def sql(self) -> str:
        return identifier(self.schema, self.name)

    def access(self, session: Session) -> tuple[bool, list[str]]:
        """Whether row security hides rows from this role, and the privileges that it holds."""
        [(hidden, privileges)] = session.execute(_ACCESS, [self.schema, self.name])
        return hidden, privileges

    def sample(self, session: Session, column: str, most: int = 200) -> list[str]:
        """Its commonest values, as text, from a bounded part of the table."""
        if "SELECT" not in self.access(session)[1]:
            return []
        values = f"SELECT {identifier(column)}::text AS value FROM {self.sql} LIMIT {SAMPLE}"
        found = session.execute(
            f"SELECT value FROM ({values}) AS part WHERE length(value) < 100000"
            f" GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {most}"
        )
        return [value for (value,) in found]


Database = dict[tuple[str, str], LiveTable]


def describe(session: Session) -> Database:
    tables: Database = {}
    for schema, name, *column in session.execute(_COLUMNS):
        table = tables.setdefault((schema, name), LiveTable(schema, name, {}))
        table.columns[column[0]] = LiveColumn(*column)
    return tables


def address_of(url: str) -> Address:
    """The driver's own complaint is dropped, because it quotes the URL."""
    try:
        address = conninfo_to_dict(url) if url.startswith(("postgresql://", "postgres://")) else {}
    except (psycopg.Error, ValueError):
        address = {}
    # A bare @ or / in a password moves the rest of it into parts that errors do show.
    shown = f"{address.get('host')}{address.get('dbname')}"
    if not address or "@" in shown or str(address.get("port", "")).strip("0123456789,"):
        raise Invalid(
            "Write the database URL as postgresql://USER:PASSWORD@HOST:PORT/NAME, "
            "with any special character in the password percent-encoded."
        )
    return address


@contextmanager
def read_only(address: Address, *, at_length: bool = False) -> Iterator[Session]:
    """One read-only transaction, which gives way to the application's own locks and load."""
    try:
        with psycopg.connect(**{"connect_timeout": 10, **address}) as session:
            session.read_only = True
            session.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            session.execute(
                "SET LOCAL search_path = pg_catalog; SET LOCAL lock_timeout = '5s';"
                f" SET LOCAL statement_timeout = {0 if at_length else 60_000}"
            )
            yield session
    except psycopg.Error as error:
        raise EstateUnreachable(f"Cannot read the estate's database: {cause(error)}") from None


def cause(error: psycopg.Error) -> str:
    said = error.diag.message_primary or str(error).strip().partition("\n")[0]
    return " ".join(filter(None, [said, error.diag.message_detail])).partition("\n")[0]
