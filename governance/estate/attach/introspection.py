"""Describes the owner's tables from PostgreSQL's catalogs, in sessions that change nothing."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from governance.estate.raw_sql import identifier
from governance.refusals import EstateUnreachable, Invalid
from storage.messages import _

Session = psycopg.Connection[Any]
Address = dict[str, Any]

SAMPLE = 50_000

_COLUMNS = """
    SELECT n.nspname, c.relname, a.attname, format_type(a.atttypid, NULL),
           CASE WHEN b.typtype = 'e' THEN 'enum' ELSE b.typname::text END,
           a.attnotnull OR t.typnotnull,
           a.atthasdef OR a.attidentity <> '' OR t.typdefault IS NOT NULL,
           a.attgenerated <> '',
           ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = b.oid),
           a.attidentity <> '' OR coalesce(pg_get_expr(d.adbin, d.adrelid) ~ 'nextval', false),
           ARRAY(SELECT pg_get_expr(conbin, conrelid) FROM pg_constraint
                 WHERE conrelid = c.oid AND contype = 'c' AND conkey = ARRAY[a.attnum]),
           ARRAY(SELECT conname::text FROM pg_constraint
                 WHERE conrelid = c.oid AND contype = 'f' AND a.attnum = ANY (conkey))
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    JOIN pg_type t ON t.oid = a.atttypid
    JOIN pg_type b ON b.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
    LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (c.oid, a.attnum)
    WHERE c.relkind IN ('r', 'p', 'v') AND NOT c.relispartition
      AND n.nspname !~ '^pg_' AND n.nspname NOT IN ('information_schema', 'carbon')
    ORDER BY 1, 2, a.attnum
"""
# Row security limits a command unless a policy lets every row through, and none restricts it.
_ACCESS = """
    WITH commands (name, code) AS (
        VALUES ('SELECT', 'r'), ('INSERT', 'a'), ('UPDATE', 'w'), ('DELETE', 'd')
    ), policies AS (
        SELECT polrelid, polcmd::text, polpermissive,
               pg_get_expr(CASE polcmd WHEN 'a' THEN polwithcheck ELSE polqual END, polrelid)
               IS NOT DISTINCT FROM 'true'
               AND coalesce(pg_get_expr(polwithcheck, polrelid), 'true') = 'true' AS is_open
        FROM pg_policy WHERE EXISTS (
            SELECT FROM unnest(polroles) role
            WHERE CASE WHEN role = 0 THEN true ELSE pg_has_role(role, 'USAGE') END
        )
    )
    SELECT ARRAY(
        SELECT name FROM commands
        WHERE has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, name)
    ), ARRAY(
        SELECT name FROM commands WHERE row_security_active(c.oid) AND (
            SELECT bool_or(polpermissive AND is_open) AND bool_and(polpermissive OR is_open)
            FROM policies WHERE polrelid = c.oid AND polcmd IN ('*', code)
        ) IS NOT TRUE
    ), c.relrowsecurity, EXISTS (
        SELECT FROM pg_policy WHERE polrelid = c.oid AND NOT polpermissive AND 0 = ANY (polroles)
    )
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = %s AND c.relname = %s
"""
_UNIQUE = """
    SELECT FROM pg_index
    WHERE indrelid = %s::regclass AND indisunique AND indisvalid
      AND indpred IS NULL AND indexprs IS NULL AND %s::name[] @> ARRAY(
        SELECT attname FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY (indkey)
      )
"""
_LITERAL = re.compile(r"'((?:[^']|'')*)'")


@dataclass(frozen=True)
class Access:
    """What the session's role may do with a table."""

    held: list[str]
    # The commands for which row security would hide or refuse rows.
    limited: list[str]
    has_row_security: bool
    # A restrictive policy binds every role, so no other policy can open the table.
    restricts_everyone: bool


@dataclass(frozen=True)
class LiveColumn:
    name: str
    type: str  # As PostgreSQL writes it in SQL.
    base: str  # What a domain stands for, or `enum`.
    not_null: bool
    has_default: bool
    generated: bool
    labels: list[str]
    is_serial: bool
    checks: list[str]
    foreign_keys: list[str]

    @property
    def listed(self) -> list[str]:
        """The values that its enum or its own CHECK constraints name."""
        quoted = (each for check in self.checks for each in _LITERAL.findall(check))
        return [*self.labels, *(each.replace("''", "'") for each in quoted)]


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

    def access(self, session: Session) -> Access:
        [row] = session.execute(_ACCESS, [self.schema, self.name])
        return Access(*row)

    def is_unique(self, session: Session, columns: list[str]) -> bool:
        """Whether an index keeps these columns from repeating together."""
        return bool(session.execute(_UNIQUE, [self.sql, columns]).rowcount)

    def sample(self, session: Session, column: str, most: int = 200) -> list[str]:
        """Returns a column's commonest values, as text, from a bounded part of the table."""
        if "SELECT" not in self.access(session).held:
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
    """Parses a database URL. It drops the driver's own complaint, which quotes the URL."""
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


def read_only(address: Address, *, at_length: bool = False) -> AbstractContextManager[Session]:
    """Opens one read-only transaction, which gives way to the application's own locks and load."""
    return rolled_back(address, read_only=True, seconds=0 if at_length else 60)


@contextmanager
def rolled_back(
    address: Address, *, read_only: bool | None = None, seconds: int = 60
) -> Iterator[Session]:
    """Opens one transaction, which may write and is always rolled back."""
    try:
        with psycopg.connect(**{"connect_timeout": 10, **address}) as session:
            session.read_only = read_only
            session.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            with session.transaction(force_rollback=True):
                session.execute(
                    "SET LOCAL search_path = pg_catalog; SET LOCAL lock_timeout = '5s';"
                    f" SET LOCAL statement_timeout = '{seconds}s'"
                )
                yield session
    except psycopg.Error as error:
        why = _("Cannot read the estate's database: {cause}")
        raise EstateUnreachable(why.format(cause=cause(error))) from None


def cause(error: psycopg.Error) -> str:
    said = error.diag.message_primary or str(error).strip().partition("\n")[0]
    return " ".join(filter(None, [said, error.diag.message_detail])).partition("\n")[0]
